"""Upscaling files as a pipeline: while the model runs, worker threads decode the next file and encode earlier ones."""

import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from ..distributed import get_local_world_size
from ..files import check_overwrite, set_overwrite_enabled
from ..imaging.decoded import DecodedImage
from ..imaging.diagnostics import set_source_path
from ..imaging.reading import open_image
from ..imaging.writing import validate_format_limits, write_image_file
from ..models import Network
from ..runtime import dispatch
from . import memory
from .images import estimate_file_bytes
from .memory import HOST
from .outputs import OutputOptions, plan_outputs
from .precision import PrecisionPolicy, upscale_with_retry

PathLike = str | os.PathLike[str]


class UpscaleResult(NamedTuple):
    source: Path
    target: Path
    size: tuple[int, int] | None  # the output's width and height, or None if the image failed or was skipped
    error: Exception | None


class _PendingWrite(NamedTuple):
    source: Path
    future: Future[tuple[int, int]]
    host_bytes: int


def upscale_files(
    inputs: PathLike | Iterable[PathLike],
    model: Network,
    output: PathLike | None = None,
    overwrite: bool = False,
    keep_gps: bool = False,
    *,
    format: str | None = None,
    quality: int | None = None,
    skip_existing: bool = False,
) -> list[UpscaleResult]:
    """Upscale image files and directories like `sr-kernels upscale`, but always in the dtype of `model`.

    `output` is a file, a directory, or None to write next to each input. `format` is a suffix such as "jpg", and
    `quality` is from 1 to 100 for a lossy format. With `skip_existing`, an image whose output exists is not upscaled,
    and its result has `size=None`. Each skipped entry of a directory gives a warning.

    If some images fail, the others are still processed, and an ExceptionGroup is then raised in which each exception
    has a note that names its file. Otherwise one result per image is returned.
    """
    paths = [Path(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    options = OutputOptions(
        format=format, quality=quality, overwrite=overwrite, skip_existing=skip_existing, keep_gps=keep_gps
    )
    plan = plan_outputs(paths, None if output is None else os.fspath(output), model.scale, options)
    for path, reason in plan.skip_reasons.items():
        warnings.warn(f"skipping {path}: {reason}", stacklevel=2)
    results = list(run_upscale_jobs(plan.jobs, PrecisionPolicy(model), options))
    failures = plan.errors | {source: error for source, _, _, error in results if error}
    for source, error in failures.items():
        error.add_note(f"while upscaling {source}")
    if failures:
        image_count = len(results) + len(plan.errors)
        raise ExceptionGroup(f"{len(failures)} of {image_count} images failed", list(failures.values()))
    return results


def get_encoder_count(device: torch.device) -> int:
    """Return the number of encoder threads for a model on `device`.

    torchrun sets OMP_NUM_THREADS to 1, which is too few to keep up with a GPU, so its ranks divide the node's cores.
    """
    if device.type == "cpu" or (rank_count := get_local_world_size()) == 1:
        return torch.get_num_threads()
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, core_count // rank_count)


def run_upscale_jobs(
    jobs: Mapping[Path, Path], policy: PrecisionPolicy, options: OutputOptions
) -> Iterator[UpscaleResult]:
    """Yield one result for each of `jobs`, which maps source paths to target paths, in order."""
    model_device = next(policy.model.parameters()).device
    # Measured once, because later measurements would exclude the memory of the other images in the pipeline.
    free_bytes = {device: memory.get_free_bytes(device) for device in (HOST, model_device)}
    encoder_count, backend = get_encoder_count(model_device), dispatch.get_requested_backend()

    def read_source(source: Path) -> tuple[DecodedImage, int]:
        check_overwrite(jobs[source], options.overwrite)
        with open_image(source) as reader, dispatch.use_backend(backend):
            model = policy.select_model(reader.header.dtype)
            validate_format_limits(reader.header, model.scale, jobs[source])
            required_bytes = estimate_file_bytes(reader.header, model)
            memory.check_free_memory(required_bytes, reader.header.size, free_bytes)
            image = reader.read()
        return image if options.keep_gps else image.drop_metadata("gps"), required_bytes[HOST]

    def write_target(source: Path, image: DecodedImage) -> tuple[int, int]:
        with set_overwrite_enabled(options.overwrite):
            write_image_file(image, jobs[source], options.quality)
        return image.frames[0].size

    def wait_for_result(write: _PendingWrite) -> UpscaleResult:
        target = jobs[write.source]
        try:
            return UpscaleResult(write.source, target, write.future.result(), None)
        except Exception as error:
            is_skipped = options.skip_existing and isinstance(error, FileExistsError) and _is_nonempty_file(target)
            return UpscaleResult(write.source, target, None, None if is_skipped else _clear_traceback(error))

    pending: deque[_PendingWrite] = deque()
    with ThreadPoolExecutor(1 + encoder_count) as pool:
        reads = (pool.submit(read_source, source) for source in jobs)
        next_read = next(reads, None)
        for source in jobs:
            assert next_read is not None
            try:
                try:
                    image, host_bytes = next_read.result()
                finally:
                    next_read = next(reads, None)
                while pending and (
                    pending[0].future.done()
                    or len(pending) > encoder_count
                    or host_bytes + sum(write.host_bytes for write in pending) > free_bytes[HOST] / 2
                ):
                    yield wait_for_result(pending.popleft())
                with set_source_path(source):
                    future = pool.submit(write_target, source, upscale_with_retry(image, policy, source))
                pending.append(_PendingWrite(source, future, host_bytes))
            except Exception as error:  # codecs raise many exception types, and one failure must not stop the batch
                pending.append(_PendingWrite(source, Future(), 0))
                pending[-1].future.set_exception(_clear_traceback(error))
        yield from map(wait_for_result, pending)


def _is_nonempty_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _clear_traceback(error: Exception) -> Exception:
    """The frames of a traceback would keep an image in memory."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)

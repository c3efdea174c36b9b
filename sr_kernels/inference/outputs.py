"""Planning a run of `upscale`: which files are its inputs, and the output path of each."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..imaging.files import scan_directory
from ..imaging.formats import get_image_suffixes, get_output_format
from ..imaging.writing import validate_quality
from .output_names import SourceImage, choose_targets, find_earlier_results, normalize_path


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    format: str | None = None  # a suffix, with or without its dot
    quality: int | None = None
    overwrite: bool = False
    skip_existing: bool = False
    keep_gps: bool = False

    def __post_init__(self) -> None:
        if self.overwrite and self.skip_existing:
            raise ValueError("overwrite and skip_existing are mutually exclusive")

    @property
    def suffix(self) -> str | None:
        return None if self.format is None else f".{self.format.lower().removeprefix('.')}"


class UpscalePlan(NamedTuple):
    jobs: dict[Path, Path]  # from source paths to distinct target paths
    errors: dict[Path, Exception]  # the entries that may be or contain an image, and cannot be upscaled
    skip_reasons: dict[Path, str]


def plan_outputs(inputs: Sequence[Path], output: str | None, scale: int, options: OutputOptions) -> UpscalePlan:
    """Plan the outputs for `inputs`. `output` is a file, a directory, or None for next to each input."""
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
    plan = UpscalePlan({}, {}, {})
    if output_file := _get_output_file(inputs, output):
        _validate_output_format(output_file, options)
        plan.jobs[inputs[0]] = output_file
        return plan
    if options.quality is not None and options.suffix is None:
        raise ValueError("--quality requires a lossy format; pass --format jpg, for example")
    if options.suffix:
        _validate_output_format(Path(f"*_x{scale}{options.suffix}"), options)

    sources = _find_sources(inputs, None if output is None else Path(output), plan)
    earlier_results = find_earlier_results(sources)
    if sources and len(earlier_results) == len(sources):
        raise ValueError(
            f"every image in {', '.join(map(str, inputs))} is the output of an earlier run; "
            "to upscale them again, pass -o with another directory"
        )
    plan.skip_reasons.update(dict.fromkeys(sorted(earlier_results), "the output of an earlier run"))
    targets = choose_targets(
        [source for source in sources if source.path not in earlier_results], scale, options.suffix
    )
    _add_jobs(targets, plan)
    return plan


def _get_output_file(inputs: Sequence[Path], output: str | None) -> Path | None:
    """Return `output` if it names a file, and None if it names a directory."""
    if not output or output.endswith(("/", os.sep)) or (path := Path(output)).is_dir():
        return None
    if len(inputs) == 1 and not inputs[0].is_dir() and (path.suffix or path.exists()):
        return path
    if path.exists() or path.suffix.lower() in get_image_suffixes():
        raise ValueError(f"-o must be a directory when there are several images, but {output} names a file")
    return None


def _validate_output_format(path: Path, options: OutputOptions) -> None:
    image_format = get_output_format(path)
    if options.suffix and get_output_format(Path(path.stem + options.suffix)) != image_format:
        raise ValueError(f"--format is {options.format}, but -o names the {image_format} file {path}")
    validate_quality(options.quality, path)


def _find_sources(inputs: Sequence[Path], output_directory: Path | None, plan: UpscalePlan) -> list[SourceImage]:
    """Return each image of `inputs` once, and record the other entries of its directories in `plan`."""
    sources, directory_count = [], sum(path.is_dir() for path in inputs)
    for path in inputs:
        if not path.is_dir():
            sources.append(SourceImage(path, output_directory or path.parent, Path(path.name), None))
            continue
        root = output_directory or path
        if output_directory and directory_count > 1:
            root = output_directory / path.resolve().name
        scan = scan_directory(path)
        sources += [SourceImage(source, root, source.relative_to(path), path) for source in scan.image_paths]
        plan.errors.update(scan.errors)
        plan.skip_reasons.update(sorted(scan.skip_reasons.items()))
        if not scan.image_paths and not scan.errors:
            plan.errors[path] = FileNotFoundError(f"there are no images in {path}")
    return list({source.path.parent.resolve() / source.path.name: source for source in sources}.values())


def _add_jobs(targets: dict[Path, Path], plan: UpscalePlan) -> None:
    """Add a job to `plan` for each source whose target is no other source's and no input, or else an error."""
    input_keys, sources_by_key = set(map(normalize_path, targets)), defaultdict(list)
    for source, target in targets.items():
        sources_by_key[normalize_path(target)].append(source)
    for key, sources in sources_by_key.items():
        for index, source in enumerate(sources):
            if key in input_keys:
                plan.errors[source] = ValueError(f"its output would replace {targets[source]}, which is also an input")
            elif len(sources) > 1:
                plan.errors[source] = ValueError(
                    f"its output would have the same path as that of {sources[index - 1]}; use separate -o directories"
                )
            else:
                plan.jobs[source] = targets[source]

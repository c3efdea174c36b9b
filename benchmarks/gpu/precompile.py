"""Fills inductor's disk cache in parallel processes, so that the serial timing does not wait for code generation."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

from sr_kernels.benchmarking import MEMORY_FORMATS, create_torch_baseline

from .cases import release_memory


def compile_baseline(case, memory_format_suffix):
    from torch._inductor import config

    with config.patch(compile_threads=1):  # the other workers occupy the remaining cores
        create_torch_baseline(*case.build(), MEMORY_FORMATS[memory_format_suffix], True, case.backward)
    release_memory()


def precompile_baselines(cases, job_count):
    """Compile both memory formats of each case. A failure only warns, because timing then compiles the case again."""
    with ProcessPoolExecutor(job_count, multiprocessing.get_context("spawn")) as executor:
        futures = {
            f"{case.test_id}{suffix}": executor.submit(compile_baseline, case, suffix)
            for case in reversed(cases)  # the slowest to compile start first
            for suffix in MEMORY_FORMATS
        }
    for name, future in futures.items():
        if error := future.exception():
            warnings.warn(f"precompiling {name} failed: {error!r}", stacklevel=2)


def discard_autotuning_results(cache_directory):
    """Make inductor select its kernels' launch configurations again, since the workers timed them on a shared GPU."""
    for path in cache_directory.rglob("*.best_config"):
        path.unlink()

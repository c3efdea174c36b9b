"""Fixtures of the CPU suite: they time a case against every baseline, and record its results."""

import ctypes
import gc
import platform
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import pytest
import torch

from sr_kernels.benchmarking import InterleavedBenchmark, get_processor_name, iter_torch_baselines
from sr_kernels.runtime import cpu_extension

from .results_file import ResultsFile

collect_ignore = ["gpu"]  # `python -m benchmarks.gpu` runs those

RESULTS_KEY = pytest.StashKey[ResultsFile]()
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # mallopt parameters


def pytest_addoption(parser):
    parser.addoption("--rounds", type=int, help="samples per implementation (default: 5, or 3 in the sweep)")
    parser.addoption("--only-eager", action="store_true", help="skip the baselines that need compilation")
    parser.addoption("--results", type=Path, help="record each result in this JSON file and in Markdown beside it")


def pytest_terminal_summary(terminalreporter, config):
    if results := config.stash.get(RESULTS_KEY, None):
        terminalreporter.write(results.render_current_run())


@pytest.fixture(autouse=True)
def _restore_thread_count():
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def _retain_freed_memory():
    """Free earlier cases, and apply the settings of ALLOCATOR_ENVIRONMENT to this process permanently."""
    torch.compiler.reset()
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.malloc_trim(0)  # releases what earlier benchmarks freed, which would otherwise accumulate


@pytest.fixture(scope="session")
def results(pytestconfig):
    machine = f"{get_processor_name()}, {cpu_extension.INSTRUCTION_SET}, {torch.get_num_threads()} threads"
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "onnxruntime", "openvino"))
    results = ResultsFile(pytestconfig.getoption("results"), "cpu", machine, f"float32; {packages}")
    pytestconfig.stash[RESULTS_KEY] = results
    return results


@pytest.fixture
def run_benchmark(_retain_freed_memory, benchmark, pytestconfig, tmp_path):
    def run(module, inputs, backward, compiled=True, quick=False):
        from .exported_baselines import iter_exported_baselines

        interleaved = InterleavedBenchmark(module, inputs, backward=backward, quick=quick)
        only_eager = pytestconfig.getoption("only_eager")
        exported = () if backward or only_eager else iter_exported_baselines(module, inputs, tmp_path)
        for baseline in chain(iter_torch_baselines(module, inputs, compiled and not only_eager, backward), exported):
            interleaved.add_baseline(*baseline)
        repetition_count = pytestconfig.getoption("rounds") or (3 if quick else 5)
        benchmark.pedantic(interleaved.run_kernels, setup=interleaved.run_repetition, rounds=repetition_count)
        benchmark.extra_info.update(seconds=interleaved.get_median_seconds(), speedup=interleaved.compute_speedup())
        return interleaved

    torch.manual_seed(0)
    return run


@pytest.fixture
def record_speed(run_benchmark, results):
    def record(table_name, case_name, module, inputs, backward=False):
        batch_size, _, height, width = inputs[0].shape
        interleaved = run_benchmark(module, inputs, backward)
        row = {
            "case": case_name,
            "input": f"{width}x{height}" + (f", batch {batch_size}" if batch_size > 1 else ""),
            "ms": {name: 1000 * seconds for name, seconds in interleaved.get_median_seconds().items()},
            "speedup": interleaved.compute_speedup(),
        }
        if fraction_of_peak := interleaved.compute_fraction_of_peak():  # zero for an op without a convolution
            row["fraction_of_peak"] = fraction_of_peak
        results.add_rows(table_name, row)

    return record

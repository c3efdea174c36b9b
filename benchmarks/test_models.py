import time
from statistics import median

import pytest
import torch

import sr_kernels as srk
from sr_kernels.benchmarking import LIBRARY_NAME, create_runner

from .layers import build_case
from .memory import measure_peak_bytes

CASES = [(name, 320, 180) for name in srk.list_models()]
CASES += [(name, 64, 64) for name in ("fecan-tiny", "fecan-light")]
CASES += [(name, 1280, 720) for name in ("fecan-tiny", "eimdn-s", "imdn")]

parametrize_cases = pytest.mark.parametrize(("name", "width", "height"), CASES)


@parametrize_cases
def test_speed(record_speed, name, width, height):
    record_speed("models", name, *build_case(name, 1, height, width))


@parametrize_cases
def test_memory(results, name, width, height):
    fused, eager = (measure_peak_bytes(name, width, height, backend) / 1e6 for backend in ("cpu", "reference"))
    row = {"case": name, "input": f"{width}x{height}", "megabytes": {LIBRARY_NAME: fused, "eager": eager}}
    results.add_rows("forward_memory", row | {"fraction_of_eager": fused / eager})
    if fused > eager / 2 and (width, height) == (64, 64):
        pytest.xfail("at 64x64, the kernels' workspace of a few megabytes dominates the peak")
    assert fused <= eager / 2


@pytest.mark.usefixtures("_retain_freed_memory")
@pytest.mark.parametrize("name", ["fecan-tiny", "eimdn-s", "imdn"])
def test_thread_overhead(results, name):
    """Measure the work that halos and synchronization add. CPU time shows it on few cores, if idle threads sleep."""
    run_model, seconds = create_runner(*build_case(name, 1, 180, 320), "cpu"), {1: [], 16: [], 64: []}
    for thread_count in [*seconds] * 3:
        torch.set_num_threads(thread_count)
        for _ in range(3):  # only the last call is timed, because new threads first allocate their workspaces
            start = time.process_time()
            run_model()
        seconds[thread_count].append(time.process_time() - start)
    ratios = {f"{count} threads": median(seconds[count]) / median(seconds[1]) for count in (16, 64)}
    results.add_rows("thread_overhead", {"case": name, "relative_cpu_time": ratios})

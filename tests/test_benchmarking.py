import os
import platform
import subprocess
import sys

import pytest
import torch

import sr_kernels as srk
from sr_kernels.benchmarking import (
    ALLOCATOR_ENVIRONMENT,
    InterleavedBenchmark,
    enable_cudnn_autotuning,
    iter_torch_baselines,
)
from sr_kernels.cli import main
from sr_kernels.runtime import cpu_extension

from .conftest import ROOT

# Prints whether malloc still holds a 128 MiB block after it is freed. The arguments are a command to run first.
ALLOCATOR_PROBE = """
import sys, psutil
if sys.argv[1:]:
    from sr_kernels.cli import main
    assert main(sys.argv[1:]) == 0
initial_bytes = psutil.Process().memory_info().rss
block = b"x" * (2**27)
del block
print(psutil.Process().memory_info().rss - initial_bytes > 2**26)
"""


def test_baselines_launch_no_kernels(launches):
    for _, baseline in iter_torch_baselines(srk.models.FECAN(blocks=1), [torch.rand(1, 3, 5, 5)]):
        assert baseline().shape == (1, 3, 20, 20)
    assert not launches


@pytest.mark.parametrize("offset", [1e-3, torch.nan])
def test_baseline_with_different_output_is_rejected(kernels, offset):
    benchmark = InterleavedBenchmark(srk.nn.GatedFFN(2), [torch.rand(1, 2, 5, 5)])
    with pytest.raises(RuntimeError, match="output of shifted does not match"):
        benchmark.add_baseline("shifted", lambda: benchmark.run_kernels() + offset)


def test_speedup_is_relative_to_fastest_full_precision_baseline(kernels, monkeypatch):
    benchmark = InterleavedBenchmark(srk.nn.GatedFFN(2), [torch.rand(1, 2, 5, 5)])
    slow, fast, bfloat16, variant = (benchmark.run_kernels().clone for _ in range(4))
    seconds = {benchmark.run_kernels: 0.5, slow: 3, fast: 2, bfloat16: 1, variant: 0.25}
    monkeypatch.setattr("sr_kernels.benchmarking.measure_median_time", lambda function, _: seconds.get(function, 1))
    benchmark.add_baseline("slow", slow)
    benchmark.add_baseline("fast", fast)
    benchmark.add_baseline("bfloat16", bfloat16, is_reduced_precision=True)
    benchmark.add_implementation("variant", variant)
    benchmark.run_repetition()
    assert benchmark.get_fastest_baseline() == "fast"
    assert (benchmark.compute_speedup(), benchmark.compute_speedup("variant")) == (4, 8)


def test_fma_peak_kernel_counts_multiply_adds(instruction_set):
    counts = cpu_extension.run_fma_peak(1000)
    accumulator_lane_count = {"avx2": 12 * 8, "avx512": 24 * 16, "neon": 24 * 4}[cpu_extension.INSTRUCTION_SET]
    assert counts.tolist() == [1000 * accumulator_lane_count] * torch.get_num_threads()


@pytest.mark.parametrize("initial_value", [False, True])
def test_cudnn_autotuning_is_restored_after_error(monkeypatch, initial_value):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", initial_value)
    with pytest.raises(ValueError, match="benchmark=True"), enable_cudnn_autotuning():
        raise ValueError(f"benchmark={torch.backends.cudnn.benchmark}")
    assert torch.backends.cudnn.benchmark is initial_value


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_allocator_retains_memory_only_in_benchmark_process(kernels):
    def run_probe(*arguments, **environment):
        command = [sys.executable, "-c", ALLOCATOR_PROBE, *arguments]
        return subprocess.check_output(command, cwd=ROOT, env=os.environ | environment, text=True).splitlines()[-1]

    assert run_probe(**ALLOCATOR_ENVIRONMENT) == "True"
    assert run_probe("bench", "--size=8x8", "--rounds=1", "--device=cpu") == "False"


def test_bench_command_forwards_options_and_allocator_settings(tmp_path, monkeypatch, capsys):
    interpreter = tmp_path / "python"
    interpreter.write_text('#!/bin/sh\necho "$MALLOC_MMAP_MAX_" "$@"\nexit 3\n')
    interpreter.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(interpreter))
    options = ["--size=9x7", "--model=imdn", "--scale=2", "--device=cpu", "--rounds=4", "--compile"]
    assert main(["bench", *options]) == 3
    mmap_max, *arguments = capsys.readouterr().out.split()
    assert (mmap_max, arguments[arguments.index("bench") + 1 :]) == ("0", options)


def test_bench_command_reports_subprocess_error_once(capfd):
    assert main(["bench", "--model=missing"]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert "missing" in line

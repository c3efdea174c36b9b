"""The kernels of every instruction set, on any CPU, under sanitizers or an emulator.

The x86 instruction sets are compiled for the host, and the compiler splits vectors that are wider than its registers.
"""

import os
import platform
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import sr_kernels as srk
from sr_kernels.runtime import cpu_extension

from ..conftest import ROOT, require_programs
from ..equivalence import assert_module_matches, randomize_parameters
from ..ops.cases import ONE_PER_OP, SIZES, every_case, every_op

NATIVE_FLAGS = "-march=native" if platform.machine() == "x86_64" else ""
SANITIZER_FLAGS = f"-O1 -g1 {NATIVE_FLAGS} -fsanitize=address,undefined -fno-sanitize-recover=all"
BUILDS = {  # instruction set, compiler, flags, emulator
    "avx2-sanitized": ("avx2", "c++", SANITIZER_FLAGS, []),
    "avx512-sanitized": ("avx512", "c++", SANITIZER_FLAGS, []),
    "neon-emulated": ("neon", "aarch64-linux-gnu-g++", "-O3 -static", ["qemu-aarch64"]),
}
# Uninitialized scratch memory reads as NaN, so a result that depends on it cannot pass.
ASAN_OPTIONS = "malloc_fill_byte=255:max_malloc_fill_size=1000000000"
THREAD_COUNT = 3


@pytest.fixture(scope="module", params=BUILDS)
def runner_command(request):
    instruction_set, compiler, flags, emulator = BUILDS[request.param]
    require_programs("cmake", "ninja", compiler, *emulator)
    source_directory, build_directory = Path(__file__).parent / "runner", ROOT / "build" / "runners" / request.param
    definitions = [
        f"-DSRK_ISA={instruction_set}",
        f"-DCMAKE_CXX_COMPILER={compiler}",
        f"-DCMAKE_CXX_FLAGS={flags}",
        f"-DPython_EXECUTABLE={sys.executable}",
    ]
    subprocess.run(["cmake", "-S", source_directory, "-B", build_directory, "-G", "Ninja", *definitions], check=True)
    subprocess.run(["cmake", "--build", build_directory], check=True)
    return [*emulator, build_directory / "runner"]


def flatten_memory(tensor):
    """Return a view of a contiguous or channels-last tensor's elements in memory order."""
    return tensor.data.as_strided((tensor.numel(),), (1,))


@pytest.fixture(autouse=True)
def _launch_in_runner(runner_command, launches, monkeypatch):
    def run_kernel(signature, buffers, integers):
        flat_buffers = list(map(flatten_memory, buffers))
        process = subprocess.run(
            [*runner_command, *signature, *map(str, [THREAD_COUNT, *integers])],
            input=b"".join(struct.pack("<Q", len(buffer)) + buffer.numpy().tobytes() for buffer in flat_buffers),
            capture_output=True,
            env=os.environ | {"ASAN_OPTIONS": ASAN_OPTIONS},
        )
        if process.returncode:
            raise RuntimeError(process.stderr.decode())
        results = torch.frombuffer(bytearray(process.stdout), dtype=torch.float32).split(list(map(len, flat_buffers)))
        for buffer, result in zip(flat_buffers, results, strict=True):
            buffer.copy_(result)

    monkeypatch.setattr(cpu_extension, "run_kernel", run_kernel)


@every_case
def test_output_matches_reference(case):
    for size in SIZES:
        case.check(*case.create_inputs(*size))


@every_case
def test_gradients_match_reference(case):
    for size in [(1, 1, 1), (2, 3, 5), (1, 17, 43)] + [(1, 70, 131)] * (case in ONE_PER_OP):
        case.check_gradients(*case.create_gradient_inputs(*size))


def test_copy_to_nchw_preserves_values():
    x = torch.randn(2, 19, 13, 23).contiguous(memory_format=torch.channels_last)
    assert torch.equal(cpu_extension.copy_to_nchw(x), x)


def test_networks_match_reference():
    assert_module_matches(randomize_parameters(srk.models.FECAN(scale=3, blocks=2)), torch.rand(1, 3, 23, 29))
    assert_module_matches(
        randomize_parameters(srk.models.EIMDN(3, 16, 1, 1, bicubic_skip=True)), torch.rand(2, 3, 70, 90)
    )


@every_op
def test_sanitizer_detects_truncated_input(case, runner_command, monkeypatch):
    if "sanitized" not in str(runner_command[-1]):
        pytest.skip("this build has no sanitizer")
    run_kernel = cpu_extension.run_kernel

    def run_with_truncated_input(signature, buffers, integers):
        run_kernel(signature, [buffers[0].flatten()[:-1], *buffers[1:]], integers)

    monkeypatch.setattr(cpu_extension, "run_kernel", run_with_truncated_input)
    with pytest.raises(RuntimeError, match="heap-buffer-overflow"):
        case.run(*case.create_inputs(1, 5, 7))

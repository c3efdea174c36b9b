"""Writes and launches one-file kernels, for the tests of the CUDA runtime and of the emulator."""

import shutil
import tempfile
from pathlib import Path

import torch

from sr_kernels.runtime import cuda
from sr_kernels.runtime.cuda.sources import SOURCE_DIRECTORY

ELEMENT_NAMES = {torch.float16: "Float16", torch.bfloat16: "BFloat16"}

KERNEL_TEMPLATE = """\
#include "primitives/intrinsics.cuh"
struct Arguments {{ const float* x; float* out; float* scratch; i64 count; }};
template <class T> DEVICE T& get(const void* address, int index) {{ return ((T*)address)[index]; }}
KERNEL({thread_count}, {shared_bytes}) {{
  const int thread = threadIdx.x;
  const float* x = arguments.x;
  float *out = arguments.out, *scratch = arguments.scratch, *shared = (float*)shared_memory;
  {body}
}}
"""
BODY_LINE = 8
FIELD_NAMES = ("count", "out", "scratch", "x")
SCRATCH_BYTES = 256


def write_sources(parent_directory, **sources):
    """Return a new source directory with the shipped intrinsics, and each of `sources` as ops/NAME.cu."""
    directory = Path(tempfile.mkdtemp(dir=parent_directory))
    (directory / "ops").mkdir()
    (directory / "primitives").mkdir()
    for name in ("intrinsics.cuh", "types.cuh"):
        shutil.copy(SOURCE_DIRECTORY / "primitives" / name, directory / "primitives")
    for name, source in sources.items():
        (directory / f"ops/{name}.cu").write_text(source)
    return directory


def write_kernel(parent_directory, body, thread_count=64, shared_bytes=512):
    """Return a source directory whose kernel `small` has the statements `body`."""
    source = KERNEL_TEMPLATE.format(body=body, thread_count=thread_count, shared_bytes=shared_bytes)
    return write_sources(parent_directory, small=source)


def build_small_plan(builder, tensors, options, out):
    grid, dtype, count = options
    scratch = builder.allocate(SCRATCH_BYTES)
    builder.allocate(SCRATCH_BYTES)  # the neighbor of `scratch`
    arguments = {"x": tensors["x"].pointer, "out": out.pointer, "scratch": scratch, "count": count}
    builder.launch("small", {"ELEMENT": ELEMENT_NAMES[dtype]}, grid, arguments)


def launch_small_kernel(x, out, grid=(1, 1, 1), dtype=torch.float16, count=0):
    cuda.launch(build_small_plan, ["x"], [x], 1, (grid, dtype, count), out)
    return out

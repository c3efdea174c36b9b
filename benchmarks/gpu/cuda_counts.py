"""Counts of the CUDA kernels that need no GPU: launches, bytes, instructions and registers. None is a timing."""

from collections import Counter
from contextlib import contextmanager
from math import prod
from typing import NamedTuple
from unittest import mock

import torch

import sr_kernels as srk
from sr_kernels.runtime import gpu, kernel_validation
from sr_kernels.runtime.cuda.compiler import measure_resources
from tests.cuda_emulator import emulate_cuda

from .sass import count_instructions

ARCHITECTURES = ("sm_80", "sm_86", "sm_89", "sm_90", "sm_120")
HEIGHT, WIDTH = 1080, 1920
FIRST_BLOCK_KERNEL, LAST_BLOCK_KERNEL = "shuffle_attention_gates_fwd", "hfem_fcb_fwd"


class LaunchCounts(NamedTuple):
    record: object  # the emulator's LaunchRecord at HEIGHT x WIDTH
    instructions: Counter  # executed by a warp, for each 32 pixels, by opcode


@contextmanager
def record_cuda_launches():
    """Yield a list that receives each CUDA launch, without validation. CPU tensors are emulated, and meta ones not."""
    with (
        emulate_cuda() as launches,
        mock.patch.object(gpu, "get_unsupported_reason", return_value=None),
        mock.patch("torch.is_autocast_enabled", return_value=False),  # it rejects the meta device
        mock.patch.object(kernel_validation, "validate_once", return_value=True),
        srk.use_backend("gpu"),
        torch.no_grad(),
    ):
        yield launches


def record_model(name, size, device="meta", dtype=torch.float16, **arguments):
    with torch.device(device):
        model, x = srk.create_model(name, **arguments).to(dtype), torch.rand(1, 3, *size).to(dtype)
    with record_cuda_launches() as launches:
        model(x)
    return launches


def select_block(launches):
    """Return the first block's launches. Its last one also takes the statistics of the second block."""
    names = [launch.name for launch in launches]
    return launches[names.index(FIRST_BLOCK_KERNEL) : names.index(LAST_BLOCK_KERNEL) + 1]


def count_block(name):
    """Return the LaunchCounts of a block in float16 on sm_90.

    Trip counts come from emulating one square of the separable convolution, and are scaled by the size of the grid.
    The gates' grid is constant, so their loop is scaled by the pixel count instead, which overestimates it.
    """
    small_size = (64, 64)
    large, small = record_model(name, (HEIGHT, WIDTH), blocks=2), record_model(name, small_size, "cpu", blocks=2)
    results = []
    for record, emulated in zip(select_block(large), select_block(small), strict=True):
        grid_ratio = prod(record.grid) / prod(emulated.grid)
        counts = {marker: count * grid_ratio for marker, count in emulated.counts.items()}
        if record.name == FIRST_BLOCK_KERNEL:
            counts[1] *= HEIGHT * WIDTH / prod(small_size)
        by_opcode = count_instructions(record.kernel, counts, "sm_90").by_opcode
        results.append(LaunchCounts(record, Counter({op: 32 * n / (HEIGHT * WIDTH) for op, n in by_opcode.items()})))
    return results


def summarize_block(block):
    return {
        "block_launch_count": len(block),
        "block_gigabytes": sum(launch.record.bytes for launch in block) / 1e9,
        "instruction_count": sum(launch.instructions.total() for launch in block),
        "matrix_instruction_count": sum(launch.instructions["HMMA"] for launch in block),
    }


def describe_resources(kernel):
    """Return "registers / bytes spilled" for each architecture."""
    usages = {architecture: measure_resources(kernel, architecture) for architecture in ARCHITECTURES}
    return {name: f"{usage.register_count} / {usage.spill_bytes}" for name, usage in usages.items()}

"""The binding to the C++ module that is built from csrc/cpu: loading, instruction sets, threads and launches.

A kernel states the name of each argument that it reads, and a launch raises ValueError if its `KernelSignature` has
another name at that index. Sizes are not checked: the buffers must be float32 and have the sizes that the integers
imply.
"""

import ctypes
import os
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from . import torch_private


class KernelSignature(NamedTuple):
    """A kernel's name and its argument names, each followed by a space. Create it once and reuse it across launches."""

    kernel: str
    buffer_names: str
    integer_names: str


def _find_openmp_entry() -> int:
    """Return the address of the function that starts a parallel region in torch's OpenMP runtime, or 0.

    The kernels run on torch's threads through it. A separate pool would compete with those threads, which spin after
    each op, and a second OpenMP runtime aborts the process on macOS.

    The lookup order is the dynamic linker's. On Linux the global scope comes first, so a runtime in LD_PRELOAD
    replaces the one that torch ships. On macOS a symbol is bound to the library that torch was linked against.
    """
    global_scope = [None] if sys.platform == "linux" else []
    for path in [*global_scope, torch_private.get_extension_path()]:
        if (entry := getattr(ctypes.CDLL(path), "GOMP_parallel", None)) is not None:
            return ctypes.cast(entry, ctypes.c_void_p).value or 0
    return 0


def _select_instruction_set(supported: Sequence[str]) -> str:
    if not supported:
        raise ImportError("this x86 CPU lacks AVX2 and FMA")
    requested = os.environ.get("SR_KERNELS_ISA") or supported[0]
    if requested not in supported:
        raise ValueError(f"SR_KERNELS_ISA is {requested!r}, but this CPU runs only {', '.join(supported)}")
    return requested


UNAVAILABLE_REASON: str | None = None
SUPPORTED_INSTRUCTION_SETS: list[str] = []  # widest first
try:
    import _sr_kernels_cpu

    SUPPORTED_INSTRUCTION_SETS = _sr_kernels_cpu.get_instruction_sets()
    INSTRUCTION_SET = _select_instruction_set(SUPPORTED_INSTRUCTION_SETS)
    OPENMP_ENTRY = _find_openmp_entry()
except ImportError as error:
    UNAVAILABLE_REASON = str(error)


def _create_signature(kernel: str, buffer_names: Iterable[str], integer_names: Iterable[str]) -> KernelSignature:
    return KernelSignature(kernel, " ".join([*buffer_names, ""]), " ".join([*integer_names, ""]))


def create_op_signature(kernel: str, tensor_names: Iterable[str], option_names: Iterable[str]) -> KernelSignature:
    """Create the signature for `run_kernel(signature, [*tensors, out], [*x.shape, *options])`.

    `tensor_names` starts with "x". Nested options have dotted names, such as "branches.0.dilation". If the kernel
    accepts channels-last tensors, `option_names` ends with "channels_last_mask", which has one bit for each tensor.
    """
    return _create_signature(kernel, [*tensor_names, "out"], ["batch", "channels", "height", "width", *option_names])


def run_kernel(
    signature: KernelSignature, buffers: Sequence[Tensor], integers: Sequence[int], instruction_set: str | None = None
) -> None:
    """Run a kernel on torch's threads. `buffers` and `integers` are parallel to the names in `signature`."""
    pointers = list(map(Tensor.data_ptr, buffers))
    _sr_kernels_cpu.run_kernel(
        instruction_set or INSTRUCTION_SET, *signature, pointers, integers, torch.get_num_threads(), OPENMP_ENTRY
    )


@cache
def _get_backward_signature(input_count: int, input_gradient_count: int) -> KernelSignature:
    inputs = [f"inputs.{i}" for i in range(input_count)]
    input_gradients = [f"input_gradients.{i}" for i in range(input_gradient_count)]
    counts = ["batch", "parameter_count", "input_count", "input_gradient_count"]
    return _create_signature(
        "backward",
        [*inputs, "parameters", *input_gradients, "parameter_gradients"],
        [*counts, "channels_last_mask", "workspace_size", "instructions"],
    )


def run_backward(
    serialized_program: Sequence[int],
    inputs: Sequence[Tensor],
    channels_last_mask: int,
    parameters: Tensor,
    gradients: Sequence[Tensor],
) -> None:
    """Run a backward program. `gradients` receives the input gradients and, last, that of the flat `parameters`."""
    counts = len(inputs), len(gradients) - 1
    integers = [len(inputs[0]), len(parameters), *counts, channels_last_mask, *serialized_program]
    run_kernel(_get_backward_signature(*counts), [*inputs, parameters, *gradients], integers)


_COPY_TO_NCHW = create_op_signature("copy_to_nchw", ["x"], [])
_FMA_PEAK = _create_signature("fma_peak", ["one", "out"], ["iteration_count"])


def copy_to_nchw(x: Tensor) -> Tensor:
    """Return a contiguous copy of the channels-last tensor `x`."""
    out = x.new_empty(x.shape)
    run_kernel(_COPY_TO_NCHW, [x, out], x.shape)
    return out


def run_fma_peak(iteration_count: int, instruction_set: str | None = None) -> Tensor:
    """Run a loop of independent multiply-adds on every thread, and return the number that each thread executed."""
    fma_counts = torch.zeros(torch.get_num_threads(), dtype=torch.float32, device="cpu")
    run_kernel(_FMA_PEAK, [fma_counts.new_ones(1), fma_counts], [iteration_count], instruction_set)
    return fma_counts

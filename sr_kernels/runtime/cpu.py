"""The CPU backend: which tensors it supports, and the memory layouts in which the C++ kernels receive them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..autodiff.fusion_groups import serialize_program
from ..autodiff.ir import Program
from . import cpu_extension
from .signature import flatten_options, iter_option_names

MIN_TRANSPOSE_NUMEL = 2**12  # PyTorch copies fewer elements in less time than a launch takes


class CpuKernel(NamedTuple):
    """An op's kernel in csrc/cpu/ops."""

    name: str
    reads_channels_last: bool = False  # a memory-bound kernel reads such tensors without a copy


def get_unsupported_reason(x: Tensor) -> str | None:
    if not x.is_cpu or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return f"its kernels take float32 CPU tensors outside autocast, but x is {x.dtype} on {x.device}"
    return None


def get_unavailable_reason(x: Tensor) -> str | None:
    return cpu_extension.UNAVAILABLE_REASON


def launch(
    kernel: CpuKernel, names: tuple[str, ...], tensors: Sequence[Tensor], options: tuple[Any, ...], out: Tensor
) -> None:
    """Fill `out`. `names` is parallel to `tensors`, which have any strides."""
    signature, flat_options = _bind_kernel(kernel, names, options)
    integers = [*tensors[0].shape, *flat_options]
    if kernel.reads_channels_last:
        tensors, channels_last_mask = _to_dense(tensors)
        integers.append(channels_last_mask)
    elif not all(map(Tensor.is_contiguous, tensors)):
        tensors = list(map(_to_contiguous_nchw, tensors))
    cpu_extension.run_kernel(signature, [*tensors, out], integers)


def run_backward(program: Program, inputs: Sequence[Tensor], parameters: Tensor, gradients: Sequence[Tensor]) -> None:
    """Run a backward program. `gradients` receives the images' gradients and, last, that of the flat `parameters`."""
    inputs, channels_last_mask = _to_dense(inputs)
    cpu_extension.run_backward(serialize_program(program), inputs, channels_last_mask, parameters, gradients)


@lru_cache(maxsize=256)
def _bind_kernel(
    kernel: CpuKernel, names: tuple[str, ...], options: tuple[Any, ...]
) -> tuple[cpu_extension.KernelSignature, list[int]]:
    """Return the argument names against which the C++ code checks its reads, and the flat options."""
    option_names = [*iter_option_names(options), *["channels_last_mask"] * kernel.reads_channels_last]
    return cpu_extension.create_op_signature(kernel.name, names, option_names), flatten_options(options)


def _is_channels_last(tensor: Tensor) -> bool:
    return not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last)


def _to_dense(tensors: Sequence[Tensor]) -> tuple[Sequence[Tensor], int]:
    """Return the tensors as contiguous or channels-last, and an int64 mask with a bit for each channels-last one."""
    if all(map(Tensor.is_contiguous, tensors)):
        return tensors, 0
    indices = [i for i, tensor in enumerate(tensors[:63]) if _is_channels_last(tensor)]
    return [t if i in indices else t.contiguous() for i, t in enumerate(tensors)], sum(1 << i for i in indices)


def _to_contiguous_nchw(tensor: Tensor) -> Tensor:
    if tensor.numel() < MIN_TRANSPOSE_NUMEL or not _is_channels_last(tensor):
        return tensor.contiguous()
    return cpu_extension.copy_to_nchw(tensor)

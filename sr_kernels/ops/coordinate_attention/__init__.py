"""Coordinate attention: each channel is gated once by its rows' means, and once by its columns'."""

from types import ModuleType

from torch import Tensor

from ...runtime.cpu import CpuKernel
from ...runtime.op import Op
from ...runtime.signature import NamedTensors
from .reference import compute_reference
from .signature import Options, infer_signature


def _import_triton() -> ModuleType:
    from . import triton_kernels

    return triton_kernels


OP = Op(
    "coordinate_attention",
    Options,
    infer_signature,
    compute_reference,
    cpu_kernel=CpuKernel("coordinate_attention"),
    import_triton=_import_triton,
)


def coordinate_attention(x: Tensor, weights: NamedTensors) -> Tensor:
    """Gate `x`, from a `CoordinateAttention`'s state dict."""
    return OP(x, weights, Options(weights["reduce.weight"].shape[0]))

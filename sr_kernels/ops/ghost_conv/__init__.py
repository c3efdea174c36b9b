"""The Ghost module: a 1x1 makes half of the outputs, and a cheap depthwise 3x3 of those makes the rest."""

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
    "ghost_conv",
    Options,
    infer_signature,
    compute_reference,
    cpu_kernel=CpuKernel("ghost_conv", reads_channels_last=True),
    import_triton=_import_triton,
)


def ghost_conv(x: Tensor, weights: NamedTensors) -> Tensor:
    """Compute cat(p, cheap(p)) with p = primary(x), from a `GhostConv`'s state dict."""
    return OP(x, weights, Options(2 * weights["primary.weight"].shape[0]))

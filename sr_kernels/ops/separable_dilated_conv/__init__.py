"""The four one-dimensional depthwise passes of large separable kernel attention (LSKA)."""

from collections.abc import Sequence
from types import ModuleType

from torch import Tensor

from ...runtime.cpu import CpuKernel
from ...runtime.op import Op
from . import cuda
from .reference import compute_reference
from .signature import PASS_NAMES, Options, infer_signature


def _import_triton() -> ModuleType:
    from . import triton_kernels

    return triton_kernels


OP = Op(
    "separable_dilated_conv",
    Options,
    infer_signature,
    compute_reference,
    cpu_kernel=CpuKernel("separable_dilated_conv"),
    cuda=cuda,
    import_triton=_import_triton,
)


def separable_dilated_conv(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor | None] | None, dilation: int
) -> Tensor:
    """Apply depthwise 1 x k, k x 1, 1 x K and K x 1 convolutions in turn, the last two dilated.

    Each pass pads its own input with zeros, so the result has the shape of `x`.

    Args:
        x: (N, C, H, W) or (C, H, W).
        weights: (C, 1, 1, k), (C, 1, k, 1), (C, 1, 1, K) and (C, 1, K, 1), with k and K odd.
        biases: four of (C,) or None, or None for all four.
        dilation: the distance between the taps of the last two passes.
    """
    if biases is None:
        biases = [None] * len(PASS_NAMES)
    if len(weights) != len(PASS_NAMES) or len(biases) != len(PASS_NAMES):
        raise ValueError(f"expected four weights and four biases, but got {len(weights)} and {len(biases)}")
    tensors = {f"{name}.bias": bias for name, bias in zip(PASS_NAMES, biases, strict=True)}
    tensors |= {f"{name}.weight": weight for name, weight in zip(PASS_NAMES, weights, strict=True)}
    return OP(x, tensors, Options(weights[0].shape[-1], weights[2].shape[-1], dilation))

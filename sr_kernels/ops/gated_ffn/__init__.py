"""The spatially gated feed-forward network (SGFF)."""

from types import ModuleType

from torch import Tensor

from ...runtime.cpu import CpuKernel
from ...runtime.op import Op
from . import cuda
from .reference import compute_reference
from .signature import PARAMETER_NAMES, Options, infer_signature


def _import_triton() -> ModuleType:
    from . import triton_kernels

    return triton_kernels


OP = Op(
    "gated_ffn",
    Options,
    infer_signature,
    compute_reference,
    cpu_kernel=CpuKernel("gated_ffn", reads_channels_last=True),
    cuda=cuda,
    import_triton=_import_triton,
)


def gated_ffn(
    x: Tensor,
    in_weight: Tensor,
    in_bias: Tensor | None,
    gate_weight: Tensor,
    gate_bias: Tensor | None,
    out_weight: Tensor,
    out_bias: Tensor | None,
) -> Tensor:
    """Compute out(u * gate(v)), where u and v are the two halves of gelu(in(x)). Any bias may be None.

    Args:
        x: (N, C, H, W) or (C, H, W).
        in_weight, in_bias: a 1x1 convolution, (2 D, C, 1, 1) and (2 D,). FECAN has D = C.
        gate_weight, gate_bias: a depthwise convolution, (D, 1, k, k) for odd k, and (D,).
        out_weight, out_bias: a 1x1 convolution, (C, D, 1, 1) and (C,).
    """
    parameters = (in_weight, in_bias, gate_weight, gate_bias, out_weight, out_bias)
    options = Options(hidden_channels=gate_weight.shape[0], kernel_size=gate_weight.shape[-1])
    return OP(x, dict(zip(PARAMETER_NAMES, parameters, strict=True)), options)

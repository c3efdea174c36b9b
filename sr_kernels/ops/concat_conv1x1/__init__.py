"""A 1x1 convolution over the channels of several tensors, which kernels read without concatenating them."""

from collections.abc import Sequence
from types import ModuleType

from torch import Tensor

from ...runtime.cpu import CpuKernel
from ...runtime.op import Op
from ..common.validation_inputs import keep_away_from_zero
from .reference import compute_reference
from .signature import Options, infer_signature


def _import_triton() -> ModuleType:
    from . import triton_kernels

    return triton_kernels


class _ConcatConv1x1(Op[Options]):
    def adjust_validation_input(self, name: str, values: Tensor, for_gradient: bool) -> Tensor:
        is_summand = name.startswith(("conv.", "features.total"))
        return keep_away_from_zero(name, values) if for_gradient and is_summand else values


OP = _ConcatConv1x1(
    "concat_conv1x1",
    Options,
    infer_signature,
    compute_reference,
    cpu_kernel=CpuKernel("concat_conv1x1", reads_channels_last=True),
    import_triton=_import_triton,
)


def concat_conv1x1(
    inputs: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: bool = False,
) -> Tensor:
    """Convolve the concatenation of `inputs`, which have one shape. Then add `residual` and apply LeakyReLU, if set."""
    tensors = {f"features.{i}": tensor for i, tensor in enumerate(inputs)} | {"conv.weight": weight, "conv.bias": bias}
    if residual is not None:
        tensors["features.total"] = residual
    return OP(inputs[0], tensors, Options(len(inputs), weight.shape[0], residual is not None, activation))

"""Shuffle attention (SA-Net): half of each channel group is gated by its mean, the other half pixel by pixel."""

from types import ModuleType

import torch
from torch import Tensor

from ...runtime.cpu import CpuKernel
from ...runtime.op import Op
from ...runtime.signature import NamedTensors
from . import cuda
from .reference import compute_reference
from .signature import PARAMETER_NAMES, Options, infer_signature


def _import_triton() -> ModuleType:
    from . import triton_kernels

    return triton_kernels


class _ShuffleAttention(Op[Options]):
    def get_output_dtype(self, tensors: NamedTensors, options: Options) -> torch.dtype:
        """Under autocast the gates have the parameters' dtype, which promotes the product."""
        return torch.promote_types(tensors["x"].dtype, tensors["channel_weight"].dtype)


OP = _ShuffleAttention(
    "shuffle_attention",
    Options,
    infer_signature,
    compute_reference,
    cpu_kernel=CpuKernel("shuffle_attention"),
    cuda=cuda,
    import_triton=_import_triton,
)


def shuffle_attention(
    x: Tensor,
    groups: int,
    channel_weight: Tensor,
    channel_bias: Tensor | None,
    spatial_weight: Tensor,
    spatial_bias: Tensor | None,
    norm_weight: Tensor,
    norm_bias: Tensor | None,
) -> Tensor:
    """Gate the two halves of each of `groups` channel groups, then interleave the two halves of all channels.

    A group's first half is multiplied by sigmoid(channel_weight * mean + channel_bias), and its second by
    sigmoid(spatial_weight * norm(x) + spatial_bias). The mean and the affine norm are per channel, over the image.

    `x` is (N, C, H, W) or (C, H, W). The six parameters are (C / 2 groups,), and the groups share them.
    Any bias may be None.
    """
    parameters = (channel_weight, channel_bias, spatial_weight, spatial_bias, norm_weight, norm_bias)
    return OP(x, dict(zip(PARAMETER_NAMES, parameters, strict=True)), Options(groups))

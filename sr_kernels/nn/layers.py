"""The networks' layers, for use in any other. Each takes (N, C, H, W) or (C, H, W), and keeps the image's size."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..constants import LAYER_NORM_EPS
from ..ops.common.layers import channel_norm
from ..ops.common.shapes import validate_kernel_size
from ..ops.gated_ffn.signature import PARAMETER_NAMES as FFN_PARAMETER_NAMES
from ..ops.ghost_conv.signature import get_primary_channels
from ..ops.separable_dilated_conv.signature import PASS_NAMES
from ..ops.shuffle_attention.signature import get_parameter_length
from ..runtime.fusion_guard import FusionGuard


def create_depthwise_conv(channels: int, height: int, width: int, dilation: int = 1) -> nn.Conv2d:
    """Create a depthwise convolution that keeps the image's size."""
    validate_kernel_size(height, width, dilation=dilation)
    padding = (height // 2 * dilation, width // 2 * dilation)
    return nn.Conv2d(channels, channels, (height, width), padding=padding, dilation=dilation, groups=channels)


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over each pixel's channels, for NCHW tensors."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=LAYER_NORM_EPS)

    def forward(self, input: Tensor) -> Tensor:
        return channel_norm(input, self.weight, self.bias, self.eps)


class LSKA(nn.Module):
    """Large separable kernel attention: a wide depthwise kernel as four one-dimensional ones, then a 1x1.

    It returns the attention map. Multiplying the input by it is left to the caller.
    """

    def __init__(self, channels: int, kernel_size: int, dilated_kernel_size: int, dilation: int) -> None:
        super().__init__()
        self.local_h = create_depthwise_conv(channels, 1, kernel_size)
        self.local_v = create_depthwise_conv(channels, kernel_size, 1)
        self.dilated_h = create_depthwise_conv(channels, 1, dilated_kernel_size, dilation)
        self.dilated_v = create_depthwise_conv(channels, dilated_kernel_size, 1, dilation)
        self.mix = nn.Conv2d(channels, channels, 1)
        self._fusion_guard = FusionGuard(self)

    def forward(self, x: Tensor) -> Tensor:
        if weights := self._fusion_guard.get_fusible_weights(self, x):
            pass_weights, biases = ([weights[f"{name}.{kind}"] for name in PASS_NAMES] for kind in ("weight", "bias"))
            x = ops.separable_dilated_conv(x, pass_weights, biases, self.dilated_h.dilation[1])
            return ops.conv2d(x, weights["mix.weight"], weights["mix.bias"])
        return self.mix(self.dilated_v(self.dilated_h(self.local_v(self.local_h(x)))))


class _Affine(nn.Module):
    """The parameters of a norm that an op computes."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(length))
        self.bias = nn.Parameter(torch.empty(length))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)


class ShuffleAttention(nn.Module):
    """SA-Net's shuffle attention; see `sr_kernels.ops.shuffle_attention`. `2 * groups` must divide `channels`."""

    __constants__ = ("channels", "groups")

    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.channels, self.groups = channels, groups
        length = get_parameter_length(channels, groups)
        self.channel_weight = nn.Parameter(torch.empty(length))
        self.channel_bias = nn.Parameter(torch.empty(length))
        self.spatial_weight = nn.Parameter(torch.empty(length))
        self.spatial_bias = nn.Parameter(torch.empty(length))
        self.norm = _Affine(length)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize both gates to a constant. As in torch.nn, a submodule resets its own parameters."""
        nn.init.zeros_(self.channel_weight)
        nn.init.ones_(self.channel_bias)
        nn.init.zeros_(self.spatial_weight)
        nn.init.ones_(self.spatial_bias)

    def forward(self, x: Tensor) -> Tensor:
        gates = (self.channel_weight, self.channel_bias, self.spatial_weight, self.spatial_bias)
        return ops.shuffle_attention(x, self.groups, *gates, self.norm.weight, self.norm.bias)

    def extra_repr(self) -> str:
        return f"{self.channels}, groups={self.groups}"


class GatedFFN(nn.Module):
    """A feed-forward network in which half of the hidden channels, after a depthwise 3x3, gate the other half."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.proj_in = nn.Conv2d(channels, 2 * channels, 1)
        self.gate = create_depthwise_conv(channels, 3, 3)
        self.proj_out = nn.Conv2d(channels, channels, 1)
        self._fusion_guard = FusionGuard(self)

    def forward(self, x: Tensor) -> Tensor:
        if weights := self._fusion_guard.get_fusible_weights(self, x):
            return ops.gated_ffn(x, *(weights[name] for name in FFN_PARAMETER_NAMES))
        u, v = F.gelu(self.proj_in(x)).chunk(2, dim=-3)
        return self.proj_out(u * self.gate(v))


class GhostConv(nn.Module):
    """A cheap replacement for a 3x3: a 1x1 makes half of the outputs, and a depthwise 3x3 of those makes the rest."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        half = get_primary_channels(out_channels)
        self.primary = nn.Conv2d(in_channels, half, 1)
        self.cheap = create_depthwise_conv(half, 3, 3)
        self._fusion_guard = FusionGuard(self)

    def forward(self, x: Tensor) -> Tensor:
        if weights := self._fusion_guard.get_fusible_weights(self, x):
            return ops.ghost_conv(x, weights)
        primary = self.primary(x)
        return torch.cat([primary, self.cheap(primary)], dim=-3)


class CoordinateAttention(nn.Module):
    """Gates each channel by row and by column, through `channels // reduction` hidden channels, or at least one."""

    def __init__(self, channels: int, reduction: int = 8) -> None:
        super().__init__()
        if reduction < 1:
            raise ValueError(f"reduction must be at least 1, but is {reduction}")
        hidden = max(1, channels // reduction)
        self.reduce = nn.Conv2d(channels, hidden, 1)
        self.expand_h = nn.Conv2d(hidden, channels, 1)
        self.expand_w = nn.Conv2d(hidden, channels, 1)
        self._fusion_guard = FusionGuard(self)

    def forward(self, x: Tensor) -> Tensor:
        if weights := self._fusion_guard.get_fusible_weights(self, x):
            return ops.coordinate_attention(x, weights)
        rows, columns = (F.hardswish(self.reduce(x.mean(dim, keepdim=True))) for dim in (-1, -2))
        return x * torch.sigmoid(self.expand_h(rows)) * torch.sigmoid(self.expand_w(columns))

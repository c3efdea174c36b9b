"""The PyTorch code that specifies `shuffle_attention`."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...autodiff import trace
from ...constants import GROUP_NORM_EPS
from ...runtime.signature import NamedTensors
from .signature import PARAMETER_NAMES, Options


def split_halves(x: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Split (N, C, H, W) into the channel half and the spatial half, each (N * groups, C / 2 groups, H, W)."""
    batch, channels, height, width = x.shape
    channel_half, spatial_half = x.reshape(batch * groups, channels // groups, height, width).chunk(2, dim=1)
    return channel_half, spatial_half


def gate_and_shuffle(x: Tensor, tensors: NamedTensors, groups: int, channel_mean: Tensor, normalized: Tensor) -> Tensor:
    """Apply the attention, given the means of the channel half and the normalized spatial half."""
    gate = {name: tensors[name].view(-1, 1, 1) for name in PARAMETER_NAMES if not name.startswith("norm.")}
    channel_half, spatial_half = split_halves(x, groups)
    channel_half = channel_half * torch.sigmoid(gate["channel_weight"] * channel_mean + gate["channel_bias"])
    spatial_half = spatial_half * torch.sigmoid(gate["spatial_weight"] * normalized + gate["spatial_bias"])
    batch, channels, height, width = x.shape
    gated = torch.cat([channel_half, spatial_half], dim=1)
    return gated.reshape(batch, 2, channels // 2, height, width).transpose(1, 2).flatten(1, 2)


def _record_attention(x: trace.Value, tensors: Mapping[str, trace.Parameter], options: Options) -> trace.Value:
    return trace.record_attention(x, trace.record_moments(x, options.groups), tensors, options.groups)


@trace.traced_as(_record_attention)
def compute_reference(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    channel_half, spatial_half = split_halves(x, options.groups)
    # F.group_norm is this function behind a check that rejects 1x1 images.
    normalized = torch.group_norm(
        spatial_half, int(spatial_half.shape[1]), tensors["norm.weight"], tensors["norm.bias"], GROUP_NORM_EPS
    )
    return gate_and_shuffle(x, tensors, options.groups, channel_half.mean((2, 3), keepdim=True), normalized)

"""The layers from which references are composed. Each looks up its parameters by state-dict name."""

import torch.nn.functional as F
from torch import Tensor

from ...autodiff import trace
from ...constants import LAYER_NORM_EPS, LEAKY_RELU_NEGATIVE_SLOPE
from ...runtime.signature import NamedTensors


@trace.traced_as(trace.record_conv)
def conv(x: Tensor, tensors: NamedTensors, name: str, dilation: int = 1) -> Tensor:
    """Apply a dense or depthwise convolution, as its weight's shape says, with zero padding that keeps the size."""
    weight = tensors[f"{name}.weight"]
    group_channels, height, width = (int(size) for size in weight.shape[1:])
    padding = (height // 2 * dilation, width // 2 * dilation)
    return F.conv2d(x, weight, tensors[f"{name}.bias"], 1, padding, dilation, int(x.shape[1]) // group_channels)


def channel_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = LAYER_NORM_EPS) -> Tensor:
    """Apply LayerNorm over each pixel's channels."""
    return F.layer_norm(x.movedim(-3, -1), weight.shape, weight, bias, eps).movedim(-1, -3)


@trace.traced_as(trace.record_norm)
def norm(x: Tensor, tensors: NamedTensors, name: str) -> Tensor:
    return channel_norm(x, tensors[f"{name}.weight"], tensors[f"{name}.bias"])


def leaky_relu(x: Tensor) -> Tensor:
    return F.leaky_relu(x, LEAKY_RELU_NEGATIVE_SLOPE)

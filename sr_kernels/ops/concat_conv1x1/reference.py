"""The PyTorch code that specifies `concat_conv1x1`."""

import torch
from torch import Tensor

from ...runtime.signature import NamedTensors
from ..common.layers import conv, leaky_relu
from .signature import Options


def compute_reference(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    inputs = [x, *[tensors[f"features.{i}"] for i in range(1, options.input_count)]]
    y = conv(torch.cat(inputs, dim=1), tensors, "conv")
    if options.has_residual:
        y = y + tensors["features.total"]
    return leaky_relu(y) if options.has_activation else y

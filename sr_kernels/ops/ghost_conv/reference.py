"""The PyTorch code that specifies `ghost_conv`."""

import torch
from torch import Tensor

from ...runtime.signature import NamedTensors
from ..common.layers import conv
from .signature import Options


def apply_ghost_conv(x: Tensor, tensors: NamedTensors) -> Tensor:
    primary = conv(x, tensors, "primary")
    return torch.cat([primary, conv(primary, tensors, "cheap")], dim=1)


def compute_reference(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    return apply_ghost_conv(x, tensors)

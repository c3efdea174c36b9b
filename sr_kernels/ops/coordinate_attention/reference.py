"""The PyTorch code that specifies `coordinate_attention`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...runtime.signature import NamedTensors
from ..common.layers import conv
from .signature import Options


def apply_coordinate_attention(x: Tensor, tensors: NamedTensors) -> Tensor:
    rows, columns = (F.hardswish(conv(x.mean(dim, keepdim=True), tensors, "reduce")) for dim in (3, 2))
    return x * torch.sigmoid(conv(rows, tensors, "expand_h")) * torch.sigmoid(conv(columns, tensors, "expand_w"))


def compute_reference(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    return apply_coordinate_attention(x, tensors)

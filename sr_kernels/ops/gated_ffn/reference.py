"""The PyTorch code that specifies `gated_ffn`."""

import torch.nn.functional as F
from torch import Tensor

from ...runtime.signature import NamedTensors
from ..common.layers import conv
from .signature import Options


def apply_ffn(x: Tensor, tensors: NamedTensors) -> Tensor:
    u, v = F.gelu(conv(x, tensors, "proj_in")).chunk(2, dim=1)
    return conv(u * conv(v, tensors, "gate"), tensors, "proj_out")


def compute_reference(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    return apply_ffn(x, tensors)

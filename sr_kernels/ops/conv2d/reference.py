"""The PyTorch code that specifies `conv2d`."""

from torch import Tensor

from ...runtime.signature import NamedTensors
from ..common.layers import conv
from .signature import Options


def compute_reference(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    return conv(x, tensors, "conv")

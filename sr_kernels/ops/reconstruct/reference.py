"""The PyTorch code that specifies `reconstruct`."""

import torch.nn.functional as F
from torch import Tensor

from ...runtime.signature import NamedTensors
from ..bicubic.reference import upsample_bicubic
from ..common.layers import conv
from .signature import Options


def compute_subpixels(x: Tensor, tensors: NamedTensors) -> Tensor:
    return conv(x + conv(tensors["image"], tensors, "head"), tensors, "upsample")


def compute_reference(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    residual = F.pixel_shuffle(compute_subpixels(x, tensors), options.scale)
    return residual + upsample_bicubic(tensors["image"], options.scale)

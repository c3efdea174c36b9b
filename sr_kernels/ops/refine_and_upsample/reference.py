"""The PyTorch code that specifies `refine_and_upsample`."""

import torch.nn.functional as F
from torch import Tensor

from ...runtime.signature import NamedTensors
from ..common.layers import conv
from .signature import Options


def compute_subpixels(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    skip = tensors["features.skip"]
    refined = conv(x, tensors, "refine") + skip if options.skips_refine else conv(x + skip, tensors, "refine")
    return conv(refined, tensors, "upsample")


def compute_reference(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    return F.pixel_shuffle(compute_subpixels(x, tensors, options), options.scale)

"""The PyTorch code that specifies `imdb`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...runtime.signature import NamedTensors
from ..common.layers import conv, leaky_relu
from ..common.names import strip_prefix
from ..coordinate_attention.reference import apply_coordinate_attention
from ..ghost_conv.reference import apply_ghost_conv
from .signature import Options


def compute_contrast(x: Tensor) -> Tensor:
    """Return the input of IMDN's attention: each channel's standard deviation plus its mean."""
    return x.std((-2, -1), correction=0, keepdim=True) + x.mean((-2, -1), keepdim=True)


def compute_reference(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    def apply_stage(index: int, t: Tensor) -> Tensor:
        name = f"stages.{index}"
        return apply_ghost_conv(t, strip_prefix(name, tensors)) if options.is_ghost else conv(t, tensors, name)

    distilled_channels, distilled, remaining = x.shape[1] // 4, [], x
    for i in range(3):
        t = leaky_relu(apply_stage(i, remaining))
        distilled.append(t[:, :distilled_channels])
        remaining = t[:, distilled_channels:]
    t = torch.cat([*distilled, apply_stage(3, remaining)], dim=1)
    if options.is_coordinate:
        t = apply_coordinate_attention(t, strip_prefix("attention", tensors))
    else:
        hidden = F.relu(conv(compute_contrast(t), tensors, "attention.reduce"))
        t = t * torch.sigmoid(conv(hidden, tensors, "attention.expand"))
    return conv(t, tensors, "proj_out") + x

"""The PyTorch code that specifies `lskat`."""

import torch.nn.functional as F
from torch import Tensor

from ...runtime.signature import NamedTensors
from ..common.layers import conv
from ..common.names import strip_prefix
from ..separable_dilated_conv.reference import apply_lska
from .signature import Options


def compute_reference(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    t = F.gelu(conv(x, tensors, "proj_in"))
    return conv(t * apply_lska(t, strip_prefix("lska", tensors), options), tensors, "proj_out")

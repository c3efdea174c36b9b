"""The PyTorch code that specifies `separable_dilated_conv`."""

from torch import Tensor

from ...runtime.signature import NamedTensors
from ..common.layers import conv
from .signature import Branch, Options


def compute_reference(x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
    x = conv(conv(x, tensors, "local_h"), tensors, "local_v")
    return conv(conv(x, tensors, "dilated_h", options.dilation), tensors, "dilated_v", options.dilation)


def apply_lska(x: Tensor, tensors: NamedTensors, branch: Branch) -> Tensor:
    return conv(compute_reference(x, tensors, branch), tensors, "mix")

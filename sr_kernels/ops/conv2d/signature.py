"""The options and tensor shapes of `conv2d`."""

from typing import NamedTuple

from ...runtime.signature import OpSignature, Shape
from ..common.shapes import (
    get_conv_shapes,
)


class Options(NamedTuple):
    out_channels: int
    kernel_size: int


def infer_signature(shape: Shape, options: Options) -> OpSignature:
    batch, channels, height, width = shape
    parameters = get_conv_shapes("conv", options.out_channels, channels, options.kernel_size)
    return OpSignature((batch, options.out_channels, height, width), parameters)

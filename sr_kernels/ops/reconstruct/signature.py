"""The options and tensor shapes of `reconstruct`."""

from typing import NamedTuple

from ...runtime.signature import OpSignature, Shape
from ..common.shapes import (
    get_conv_shapes,
    get_upsample_shapes,
)


class Options(NamedTuple):
    image_channels: int
    scale: int


def infer_signature(shape: Shape, options: Options) -> OpSignature:
    batch, channels, height, width = shape
    image_channels, scale = options
    parameters = get_conv_shapes("head", channels, image_channels, 3)
    parameters |= get_upsample_shapes(channels, image_channels, scale)
    output_shape = (batch, image_channels, height * scale, width * scale)
    return OpSignature(output_shape, parameters, auxiliary_inputs={"image": (batch, image_channels, height, width)})

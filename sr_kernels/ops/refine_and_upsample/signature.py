"""The options and tensor shapes of `refine_and_upsample`."""

from typing import NamedTuple

from ...runtime.signature import OpSignature, Shape
from ..common.shapes import (
    get_conv_shapes,
    get_upsample_shapes,
)


class Options(NamedTuple):
    image_channels: int
    scale: int
    skips_refine: bool  # "features.skip" is added after `refine`, or else before it


def infer_signature(shape: Shape, options: Options) -> OpSignature:
    batch, channels, height, width = shape
    image_channels, scale = options.image_channels, options.scale
    parameters = get_conv_shapes("refine", channels, channels, 3) | get_upsample_shapes(channels, image_channels, scale)
    output_shape = (batch, image_channels, height * scale, width * scale)
    return OpSignature(output_shape, parameters, features={"features.skip": tuple(shape)})

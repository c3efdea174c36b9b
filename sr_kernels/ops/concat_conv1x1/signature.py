"""The options and tensor shapes of `concat_conv1x1`."""

from typing import NamedTuple

from ...runtime.signature import OpSignature, Shape, Shapes
from ..common.shapes import (
    get_conv_shapes,
)


class Options(NamedTuple):
    input_count: int  # x, then "features.1", "features.2" and so on
    out_channels: int
    has_residual: bool  # add "features.total" to the convolution's output
    has_activation: bool  # apply LeakyReLU last


def infer_signature(shape: Shape, options: Options) -> OpSignature:
    batch, channels, height, width = shape
    output_shape = (batch, options.out_channels, height, width)
    features: Shapes = {f"features.{i}": tuple(shape) for i in range(1, options.input_count)}
    if options.has_residual:
        features["features.total"] = output_shape
    parameters = get_conv_shapes("conv", options.out_channels, options.input_count * channels)
    return OpSignature(output_shape, parameters, features)

"""The options and tensor shapes of `coordinate_attention`."""

from typing import NamedTuple

from ...runtime.signature import OpSignature, Shape, Shapes
from ..common.shapes import (
    get_conv_shapes,
)


class Options(NamedTuple):
    hidden_channels: int


def get_coordinate_attention_shapes(channels: int, hidden_channels: int) -> Shapes:
    return (
        get_conv_shapes("reduce", hidden_channels, channels)
        | get_conv_shapes("expand_h", channels, hidden_channels)
        | get_conv_shapes("expand_w", channels, hidden_channels)
    )


def infer_signature(shape: Shape, options: Options) -> OpSignature:
    return OpSignature(shape, get_coordinate_attention_shapes(shape[1], options.hidden_channels))

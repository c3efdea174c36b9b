"""The options and tensor shapes of `ghost_conv`."""

from typing import NamedTuple

from ...runtime.signature import OpSignature, Shape, Shapes
from ..common.shapes import (
    get_conv_shapes,
    get_depthwise_shapes,
)


class Options(NamedTuple):
    out_channels: int


def get_primary_channels(out_channels: int) -> int:
    if out_channels < 2 or out_channels % 2:
        raise ValueError(f"a Ghost module computes two halves, so out_channels must be even, but is {out_channels}")
    return out_channels // 2


def get_ghost_shapes(out_channels: int, in_channels: int) -> Shapes:
    channels = get_primary_channels(out_channels)
    return get_conv_shapes("primary", channels, in_channels) | get_depthwise_shapes("cheap", channels, 3, 3)


def infer_signature(shape: Shape, options: Options) -> OpSignature:
    batch, channels, height, width = shape
    return OpSignature((batch, options.out_channels, height, width), get_ghost_shapes(options.out_channels, channels))

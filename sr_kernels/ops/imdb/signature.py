"""The options and tensor shapes of `imdb`."""

from typing import NamedTuple

from ...runtime.signature import OpSignature, Shape, Shapes
from ..common.names import add_prefix
from ..common.shapes import (
    get_conv_shapes,
)
from ..coordinate_attention.signature import get_coordinate_attention_shapes
from ..ghost_conv.signature import get_ghost_shapes


class Options(NamedTuple):
    is_ghost: bool  # the stages are Ghost modules, or else dense 3x3 convolutions
    is_coordinate: bool  # the attention is coordinate attention, or else contrast-aware channel attention
    hidden_channels: int  # of the attention


def get_stage_channels(channels: int) -> list[tuple[int, int]]:
    """Return each stage's input and output channel counts. A quarter of `channels` is distilled from each."""
    if channels < 4 or channels % 4:
        raise ValueError(
            f"each stage distills a quarter of the channels, which must be a multiple of 4; got {channels}"
        )
    distilled = channels // 4
    return [(channels, channels), (3 * distilled, channels), (3 * distilled, channels), (3 * distilled, distilled)]


def infer_signature(shape: Shape, options: Options) -> OpSignature:
    channels, hidden_channels = shape[1], options.hidden_channels
    parameters: Shapes = {}
    for i, (in_channels, out_channels) in enumerate(get_stage_channels(channels)):
        if options.is_ghost:
            parameters |= add_prefix(f"stages.{i}", get_ghost_shapes(out_channels, in_channels))
        else:
            parameters |= get_conv_shapes(f"stages.{i}", out_channels, in_channels, 3)
    if options.is_coordinate:
        parameters |= add_prefix("attention", get_coordinate_attention_shapes(channels, hidden_channels))
    else:
        parameters |= get_conv_shapes("attention.reduce", hidden_channels, channels)
        parameters |= get_conv_shapes("attention.expand", channels, hidden_channels)
    return OpSignature(shape, parameters | get_conv_shapes("proj_out", channels, channels))

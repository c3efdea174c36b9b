"""The options and tensor shapes of `gated_ffn`."""

from typing import NamedTuple

from ...runtime.signature import OpSignature, Shape, Shapes
from ..common.shapes import (
    get_conv_shapes,
    get_depthwise_shapes,
)

PARAMETER_NAMES = ("proj_in.weight", "proj_in.bias", "gate.weight", "gate.bias", "proj_out.weight", "proj_out.bias")


class Options(NamedTuple):
    hidden_channels: int
    kernel_size: int  # of the gate


def get_ffn_shapes(channels: int, hidden_channels: int, kernel_size: int) -> Shapes:
    return (
        get_conv_shapes("proj_in", 2 * hidden_channels, channels)
        | get_depthwise_shapes("gate", hidden_channels, kernel_size, kernel_size)
        | get_conv_shapes("proj_out", channels, hidden_channels)
    )


def infer_signature(shape: Shape, options: Options) -> OpSignature:
    return OpSignature(shape, get_ffn_shapes(shape[1], options.hidden_channels, options.kernel_size))

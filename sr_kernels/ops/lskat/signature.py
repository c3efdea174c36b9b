"""The options and tensor shapes of `lskat`."""

from ...runtime.signature import OpSignature, Shape, Shapes
from ..common.names import add_prefix
from ..common.shapes import get_conv_shapes
from ..separable_dilated_conv.signature import Branch, get_lska_shapes

Options = Branch


def get_tail_shapes(channels: int, branch: Branch) -> Shapes:
    return (
        get_conv_shapes("proj_in", channels, channels)
        | add_prefix("lska", get_lska_shapes(channels, branch))
        | get_conv_shapes("proj_out", channels, channels)
    )


def infer_signature(shape: Shape, options: Options) -> OpSignature:
    return OpSignature(shape, get_tail_shapes(shape[1], options))

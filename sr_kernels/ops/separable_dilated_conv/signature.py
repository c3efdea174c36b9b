"""The options and tensor shapes of `separable_dilated_conv`."""

from typing import NamedTuple

from ...runtime.signature import OpSignature, Shape, Shapes
from ..common.shapes import (
    get_conv_shapes,
    get_depthwise_shapes,
    validate_kernel_size,
)

PASS_NAMES = ("local_h", "local_v", "dilated_h", "dilated_v")


class Branch(NamedTuple):
    """The sizes of one LSKA."""

    kernel_size: int
    dilated_kernel_size: int
    dilation: int


Options = Branch


def get_halo(branch: Branch) -> int:
    """Return the largest distance, in pixels, at which an input affects an output."""
    return branch.kernel_size // 2 + branch.dilated_kernel_size // 2 * branch.dilation


def get_pass_shapes(channels: int, branch: Branch) -> Shapes:
    validate_kernel_size(dilation=branch.dilation)
    return (
        get_depthwise_shapes("local_h", channels, 1, branch.kernel_size)
        | get_depthwise_shapes("local_v", channels, branch.kernel_size, 1)
        | get_depthwise_shapes("dilated_h", channels, 1, branch.dilated_kernel_size)
        | get_depthwise_shapes("dilated_v", channels, branch.dilated_kernel_size, 1)
    )


def get_lska_shapes(channels: int, branch: Branch) -> Shapes:
    return get_pass_shapes(channels, branch) | get_conv_shapes("mix", channels, channels)


def infer_signature(shape: Shape, options: Options) -> OpSignature:
    return OpSignature(shape, get_pass_shapes(shape[1], options))

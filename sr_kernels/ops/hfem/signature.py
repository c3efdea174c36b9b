"""The options and tensor shapes of the three HFEM ops."""

from collections.abc import Sequence
from typing import NamedTuple

from ...runtime.signature import OpSignature, Shape, Shapes
from ..common.names import add_prefix
from ..common.shapes import (
    get_conv_shapes,
    get_depthwise_shapes,
    get_norm_shapes,
)
from ..gated_ffn.signature import get_ffn_shapes
from ..separable_dilated_conv.signature import Branch, get_halo, get_lska_shapes
from ..shuffle_attention.signature import get_attention_shapes, get_parameter_length


class BlockOptions(NamedTuple):
    groups: int
    branches: tuple[Branch, ...]


class StatisticsOptions(NamedTuple):
    groups: int


class TransformOptions(NamedTuple):
    groups: int
    image_height: int  # of the whole image, which "statistics" describes
    halo_top: int  # rows of x that are only read
    halo_bottom: int
    branches: tuple[Branch, ...]


def get_block_halo(branches: Sequence[Branch]) -> int:
    """Return the halo rows that a strip needs: the widest branch (or RCC), then one each for SGFF's gate and FCB."""
    return max(1, *map(get_halo, branches)) + 2


def _get_statistics_shapes(channels: int) -> Shapes:
    return get_norm_shapes("norm1", channels) | get_conv_shapes("esa.proj_in", channels, channels)


def get_block_shapes(channels: int, groups: int, branches: Sequence[Branch]) -> Shapes:
    if not branches or channels % len(branches):
        raise ValueError(f"{channels} channels cannot be split among {len(branches)} branches")
    channels_per_branch = channels // len(branches)
    shapes = _get_statistics_shapes(channels)
    shapes |= add_prefix("esa.attention", get_attention_shapes(channels, groups))
    shapes |= get_conv_shapes("esa.proj_out", 2 * channels, channels)
    for i, branch in enumerate(branches):
        prefix, kernel_size = f"mlska.branches.{i}", branch.kernel_size
        shapes |= add_prefix(f"{prefix}.lska", get_lska_shapes(channels_per_branch, branch))
        shapes |= get_depthwise_shapes(f"{prefix}.gate", channels_per_branch, kernel_size, kernel_size)
    shapes |= get_conv_shapes("mlska.mix", channels, channels) | get_conv_shapes("mlska.proj_out", channels, channels)
    shapes |= get_depthwise_shapes("rcc", channels, 3, 3)
    shapes |= get_norm_shapes("norm2", channels) | add_prefix("sgff", get_ffn_shapes(channels, channels, 3))
    return shapes | get_depthwise_shapes("fcb", channels, 3, 3)


def infer_block_signature(shape: Shape, options: BlockOptions) -> OpSignature:
    return OpSignature(shape, get_block_shapes(shape[1], options.groups, options.branches))


def infer_statistics_signature(shape: Shape, options: StatisticsOptions) -> OpSignature:
    batch, channels, row_count, _ = shape
    half_channels = options.groups * get_parameter_length(channels, options.groups)
    return OpSignature((batch, row_count, 3, half_channels), _get_statistics_shapes(channels))


def infer_transform_signature(shape: Shape, options: TransformOptions) -> OpSignature:
    batch, channels, row_count, width = shape
    halo_top, halo_bottom, image_height = options.halo_top, options.halo_bottom, options.image_height
    if min(halo_top, halo_bottom) < 0 or not halo_top + halo_bottom < row_count <= image_height:
        raise ValueError(
            "hfem_transform: expected halo_top, halo_bottom >= 0 and halo_top + halo_bottom < row_count <= "
            f"image_height, got {halo_top=}, {halo_bottom=}, {row_count=}, {image_height=}"
        )
    return OpSignature(
        (batch, channels, row_count - halo_top - halo_bottom, width),
        get_block_shapes(channels, options.groups, options.branches),
        auxiliary_inputs={"statistics": (batch, image_height, 3, channels // 2)},
    )

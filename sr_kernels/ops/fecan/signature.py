"""The options and tensor shapes of `fecan`. Its tensor names are the model's state-dict keys."""

from functools import lru_cache
from typing import NamedTuple

import torch

from ...runtime.signature import OpSignature, Shape, Shapes
from ..common.names import add_prefix
from ..common.shapes import get_conv_shapes, get_upsample_shapes
from ..hfem.signature import get_block_shapes
from ..lskat.signature import get_tail_shapes
from ..separable_dilated_conv.signature import Branch


class Options(NamedTuple):
    channels: int
    block_count: int
    groups: int
    scale: int
    branches: tuple[Branch, ...]
    tail: Branch
    feature_dtype: torch.dtype  # that of x, or under autocast the autocast dtype, to which x is not converted


def infer_signature(shape: Shape, options: Options) -> OpSignature:
    batch, image_channels, height, width = shape
    output_shape = (batch, image_channels, height * options.scale, width * options.scale)
    return OpSignature(output_shape, _get_parameter_shapes(image_channels, options))


@lru_cache(maxsize=16)
def _get_parameter_shapes(image_channels: int, options: Options) -> Shapes:
    channels = options.channels
    shapes = get_conv_shapes("head", channels, image_channels, 3)
    block_shapes = get_block_shapes(channels, options.groups, options.branches)
    for i in range(options.block_count):
        shapes |= add_prefix(f"blocks.{i}", block_shapes)
    shapes |= add_prefix("tail", get_tail_shapes(channels, options.tail))
    return shapes | get_upsample_shapes(channels, image_channels, options.scale)

"""The statistics of an HFEM: layer norm, 1x1, and the moments of each row. A program iterates over one row."""

import triton.language as tl
from torch import Tensor

from ...runtime.signature import NamedTensors, Shape
from ...runtime.triton_gates import get_moments_offset
from ...runtime.triton_launcher import LaunchContext, TritonKernel
from ...runtime.triton_tiles import (
    apply_layer_norm,
    apply_linear,
    check_channel_limit,
    index_nchw,
    load_as_fp32,
    select_tile_config,
)
from .signature import StatisticsOptions


@TritonKernel
def triton_hfem_statistics_fwd_kernel(
    x: tl.tensor, norm_weight: tl.tensor, norm_bias: tl.tensor, weight: tl.tensor, bias: tl.tensor, moments: tl.tensor,
    pixel_count: tl.int32, row_pixel_count: tl.int32,
    CHANNELS: tl.constexpr, HALF_GROUP_SIZE: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    width = row_pixel_count
    height = pixel_count // width
    image, row = (tl.program_id(0) // height).to(tl.int64), tl.program_id(0) % height
    c = tl.arange(0, BLOCK_CHANNELS)[None, :]
    mean, squares = tl.zeros((1, BLOCK_CHANNELS), tl.float32), tl.zeros((1, BLOCK_CHANNELS), tl.float32)
    tile_index = 0
    while tile_index * BLOCK_PIXELS < width:
        first_column = tile_index * BLOCK_PIXELS
        tile_index += 1
        column = first_column + tl.arange(0, BLOCK_PIXELS)[:, None]
        offsets, mask = index_nchw(image, row * width + column, c, pixel_count, CHANNELS)
        n = apply_layer_norm(load_as_fp32(x + offsets, mask & (column < width)), norm_weight, norm_bias, c, CHANNELS)
        t = apply_linear(n, weight, bias, c, c < CHANNELS, CHANNELS, x.dtype.element_ty, PRECISION)
        # Chan's update. The tile's moments are relative to the running mean, so that a constant row stays exact.
        count = tl.minimum(width - first_column, BLOCK_PIXELS).to(tl.float32)
        shift = tl.sum(tl.where(column < width, t - mean, 0.0), 0)[None, :] / count
        centered = tl.where(column < width, t - mean - shift, 0.0)
        fraction = count / (first_column + count)
        squares += tl.sum(centered * centered, 0)[None, :] + shift * shift * (fraction * first_column)
        mean += shift * fraction
    offset, is_spatial = get_moments_offset(c, CHANNELS, HALF_GROUP_SIZE)
    moments += tl.program_id(0).to(tl.int64) * (3 * CHANNELS // 2)
    tl.store(moments + offset, mean, c < CHANNELS)
    tl.store(moments + offset + CHANNELS // 2, squares / width, (c < CHANNELS) & is_spatial)


def launch_statistics(context: LaunchContext, tensors: NamedTensors, groups: int, out: Tensor) -> None:
    x = tensors["x"]
    batch_size, channel_count, height, width = x.shape
    tile = select_tile_config(channel_count, x.element_size())
    triton_hfem_statistics_fwd_kernel(
        context, batch_size * height, tile.num_warps,
        x=x, norm_weight=tensors["norm1.weight"], norm_bias=tensors["norm1.bias"],
        weight=tensors["esa.proj_in.weight"], bias=tensors["esa.proj_in.bias"], moments=out,
        pixel_count=height * width, row_pixel_count=width,
        CHANNELS=channel_count, HALF_GROUP_SIZE=channel_count // (2 * groups),
        BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels, PRECISION=context.precision,
    )  # fmt: skip


def get_unsupported_reason(shape: Shape, options: StatisticsOptions) -> str | None:
    return check_channel_limit(shape[1])


def launch(context: LaunchContext, tensors: NamedTensors, options: StatisticsOptions, out: Tensor) -> None:
    launch_statistics(context, tensors, options.groups, out)

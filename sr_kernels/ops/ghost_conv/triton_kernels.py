"""One Ghost module, or several in sequence.

One launch fuses a module's depthwise convolution with the next module's 1x1, so the only intermediate tensors are the
outputs of the 1x1 convolutions. A module's output has twice its PRIMARY_CHANNELS.
"""

from collections.abc import Sequence
from itertools import zip_longest

import triton.language as tl
from torch import Tensor

from ...runtime.signature import NamedTensors, Shape
from ...runtime.triton_launcher import LaunchContext, TritonKernel
from ...runtime.triton_tiles import (
    allocate_padded_nhwc,
    apply_depthwise,
    apply_leaky_relu,
    apply_linear,
    check_channel_limit,
    dot_weight_rows,
    get_tile_indices,
    index_nchw,
    index_padded_nhwc,
    load_as_fp32,
    pad_to_block,
    select_tile_config,
    store_cast,
)
from .signature import Options


@TritonKernel
def triton_ghost_primary_fwd_kernel(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, primary: tl.tensor,
    pixel_count: tl.int32,
    IN_CHANNELS: tl.constexpr, PRIMARY_CHANNELS: tl.constexpr, BLOCK_PRIMARY: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    image, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    offsets, mask = index_nchw(image, p, tl.arange(0, BLOCK_CHANNELS)[None, :], pixel_count, IN_CHANNELS)
    c = tl.arange(0, BLOCK_PRIMARY)[None, :]
    values = load_as_fp32(x + offsets, mask)
    y = apply_linear(values, weight, bias, c, c < PRIMARY_CHANNELS, IN_CHANNELS, x.dtype.element_ty, PRECISION)
    offsets, mask = index_padded_nhwc(image, p, c, pixel_count, PRIMARY_CHANNELS)
    store_cast(primary + offsets, y, mask)


@TritonKernel
def triton_ghost_cheap_fwd_kernel(
    primary: tl.tensor, cheap_weight: tl.tensor, cheap_bias: tl.tensor, out: tl.tensor,
    next_weight: tl.tensor, next_bias: tl.tensor, next_primary: tl.tensor,
    pixel_count: tl.int32, width: tl.int32, channel_offset: tl.int32,
    PRIMARY_CHANNELS: tl.constexpr, DISTILLED_CHANNELS: tl.constexpr, OUT_CHANNELS: tl.constexpr,
    NEXT_CHANNELS: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """Store DISTILLED_CHANNELS to `out` at `channel_offset`. The others feed a 1x1 with NEXT_CHANNELS, if any."""
    image, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    c = tl.arange(0, BLOCK_CHANNELS)[None, :]
    offsets, mask = index_padded_nhwc(image, p, c, pixel_count, PRIMARY_CHANNELS)
    cheap = apply_depthwise(primary, cheap_weight, cheap_bias, image, p, c, pixel_count, width, PRIMARY_CHANNELS, 3)
    halves = load_as_fp32(primary + offsets, mask), cheap
    y = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    for j in tl.static_range(2):
        values = apply_leaky_relu(halves[j]) if NEXT_CHANNELS else halves[j]
        if j * PRIMARY_CHANNELS < DISTILLED_CHANNELS:
            offsets, mask = index_nchw(image, p, channel_offset + j * PRIMARY_CHANNELS + c, pixel_count, OUT_CHANNELS)
            is_distilled = j * PRIMARY_CHANNELS + c < DISTILLED_CHANNELS
            store_cast(out + offsets, values, mask & (c < PRIMARY_CHANNELS) & is_distilled)
        if NEXT_CHANNELS:
            rows = next_weight + c * (2 * PRIMARY_CHANNELS - DISTILLED_CHANNELS)
            rows += j * PRIMARY_CHANNELS - DISTILLED_CHANNELS
            end = tl.where(c < NEXT_CHANNELS, PRIMARY_CHANNELS, 0)
            y = dot_weight_rows(
                values, rows, DISTILLED_CHANNELS - j * PRIMARY_CHANNELS, end, y, out.dtype.element_ty, PRECISION
            )
    if NEXT_CHANNELS:
        offsets, mask = index_padded_nhwc(image, p, c, pixel_count, NEXT_CHANNELS)
        store_cast(next_primary + offsets, y + load_as_fp32(next_bias + c, c < NEXT_CHANNELS), mask)


def launch_ghost_modules(context: LaunchContext, tensors: NamedTensors, prefixes: Sequence[str], out: Tensor) -> None:
    """Run one module per prefix. Each fills an equal slice of `out`, and LeakyReLU follows all but the last."""
    x, bias = tensors["x"], tensors[prefixes[0] + "primary.bias"]
    batch_size, in_channels, height, width = x.shape
    pixel_count, primary_channels, out_channels = height * width, bias.shape[0], out.shape[1]
    distilled_channels = out_channels // len(prefixes)
    tile = select_tile_config(max(in_channels, primary_channels), x.element_size())
    primary = allocate_padded_nhwc(x, primary_channels)
    triton_ghost_primary_fwd_kernel(
        context, tile.get_grid_size(batch_size, pixel_count), tile.num_warps,
        x=x, weight=tensors[prefixes[0] + "primary.weight"], bias=bias, primary=primary, pixel_count=pixel_count,
        IN_CHANNELS=in_channels, PRIMARY_CHANNELS=primary_channels, BLOCK_PRIMARY=pad_to_block(primary_channels),
        BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels, PRECISION=context.precision,
    )  # fmt: skip
    for index, (prefix, next_prefix) in enumerate(zip_longest(prefixes, prefixes[1:])):
        cheap_weight, cheap_bias = tensors[prefix + "cheap.weight"], tensors[prefix + "cheap.bias"]
        if next_prefix is None:
            next_weight, next_bias, next_primary, next_channels = cheap_weight, cheap_bias, primary, 0  # unused
        else:
            next_weight, next_bias = tensors[next_prefix + "primary.weight"], tensors[next_prefix + "primary.bias"]
            next_channels = next_bias.shape[0]
            next_primary = allocate_padded_nhwc(x, next_channels)
        tile = select_tile_config(primary_channels, x.element_size())
        triton_ghost_cheap_fwd_kernel(
            context, tile.get_grid_size(batch_size, pixel_count), tile.num_warps,
            primary=primary, cheap_weight=cheap_weight, cheap_bias=cheap_bias, out=out,
            next_weight=next_weight, next_bias=next_bias, next_primary=next_primary,
            pixel_count=pixel_count, width=width, channel_offset=index * distilled_channels,
            PRIMARY_CHANNELS=primary_channels, DISTILLED_CHANNELS=distilled_channels, OUT_CHANNELS=out_channels,
            NEXT_CHANNELS=next_channels,
            BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels, PRECISION=context.precision,
        )  # fmt: skip
        primary, primary_channels = next_primary, next_channels


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    return check_channel_limit(shape[1], options.out_channels // 2)


def launch(context: LaunchContext, tensors: NamedTensors, options: Options, out: Tensor) -> None:
    launch_ghost_modules(context, tensors, ("",), out)

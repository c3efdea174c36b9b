"""Coordinate and contrast attention: pooling, the gates computed from it, and the gating.

One pass pools along both dimensions. A program processes a block of rows of one channel, and writes the rows' moments
and its own partial sum of each column, so that no sum needs an atomic. Gates are float32, with channels innermost.
"""

import torch
import triton.language as tl
from torch import Tensor

from ...runtime.signature import NamedTensors, Shape
from ...runtime.triton_launcher import LaunchContext, TritonKernel
from ...runtime.triton_tiles import (
    apply_linear,
    check_channel_limit,
    get_tile_indices,
    index_nchw,
    load_as_fp32,
    pad_to_block,
    select_tile_config,
    store_cast,
)
from .signature import Options

_BLOCK_ROWS, _BLOCK_POSITIONS, _NUM_WARPS = 32, 32, 4


@TritonKernel
def triton_attention_pool_fwd_kernel(
    x: tl.tensor, row_means: tl.tensor, statistics: tl.tensor,
    pixel_count: tl.int32, row_pixel_count: tl.int32,
    IS_COORDINATE: tl.constexpr, BLOCK_ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """`statistics` receives partial column sums for coordinate attention, and row variances for contrast attention."""
    width = row_pixel_count
    height = pixel_count // width
    plane, y = get_tile_indices(height, BLOCK_ROWS)
    x += plane * pixel_count + y * width
    pivot = load_as_fp32(x + width // 2, y < height)  # summing deviations from it keeps a constant row exact
    sums, squares = tl.zeros((BLOCK_ROWS, 64), tl.float32), tl.zeros((BLOCK_ROWS, 64), tl.float32)
    tile_index = 0
    while tile_index * 64 < width:
        column = tile_index * 64 + tl.arange(0, 64)[None, :]
        tile_index += 1
        values = load_as_fp32(x + column, (y < height) & (column < width))
        deviations = tl.where(column < width, values - pivot, 0.0)
        sums += deviations
        if IS_COORDINATE:
            column_sums = statistics + tl.program_id(0).to(tl.int64) * width + column
            tl.store(column_sums, tl.sum(values, 0)[None, :], column < width)
        else:
            squares += deviations * deviations
    shift = tl.sum(sums, 1)[:, None] / width
    tl.store(row_means + plane * height + y, pivot + shift, y < height)
    if not IS_COORDINATE:
        tl.store(statistics + plane * height + y, tl.sum(squares, 1)[:, None] / width - shift * shift, y < height)


@TritonKernel
def triton_coordinate_gates_fwd_kernel(
    partial_sums: tl.tensor,
    reduce_weight: tl.tensor, reduce_bias: tl.tensor, expand_weight: tl.tensor, expand_bias: tl.tensor,
    gates: tl.tensor,
    length: tl.int32, partial_sum_count: tl.int32, divisor: tl.int32,
    CHANNELS: tl.constexpr, HIDDEN_CHANNELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr, BLOCK_HIDDEN: tl.constexpr, BLOCK_POSITIONS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """Compute the gates of `length` rows or columns. The mean of each is the sum of its partial sums over `divisor`."""
    image, position = get_tile_indices(length, BLOCK_POSITIONS)
    c, h = tl.arange(0, BLOCK_CHANNELS)[None, :], tl.arange(0, BLOCK_HIDDEN)[None, :]
    mask, sums = (position < length) & (c < CHANNELS), tl.zeros((BLOCK_POSITIONS, BLOCK_CHANNELS), tl.float32)
    i = 0
    while i < partial_sum_count:
        sums += load_as_fp32(partial_sums + ((image * CHANNELS + c) * partial_sum_count + i) * length + position, mask)
        i += 1
    means = sums / divisor
    hidden = apply_linear(means, reduce_weight, reduce_bias, h, h < HIDDEN_CHANNELS, CHANNELS, tl.float32, PRECISION)
    hidden *= tl.minimum(tl.maximum(hidden + 3, 0.0), 6.0) / 6
    logits = apply_linear(hidden, expand_weight, expand_bias, c, c < CHANNELS, HIDDEN_CHANNELS, tl.float32, PRECISION)
    tl.store(gates + (image * length + position) * CHANNELS + c, tl.sigmoid(logits), mask)


@TritonKernel
def triton_contrast_gates_fwd_kernel(
    row_means: tl.tensor, row_variances: tl.tensor,
    reduce_weight: tl.tensor, reduce_bias: tl.tensor, expand_weight: tl.tensor, expand_bias: tl.tensor,
    gates: tl.tensor,
    height: tl.int32,
    CHANNELS: tl.constexpr, HIDDEN_CHANNELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr, BLOCK_HIDDEN: tl.constexpr, BLOCK_ROWS: tl.constexpr,
) -> None:  # fmt: skip
    image = tl.program_id(0).to(tl.int64)
    c, h = tl.arange(0, BLOCK_CHANNELS)[None, :], tl.arange(0, BLOCK_HIDDEN)[:, None]
    channel_mask, start = c < CHANNELS, (image * CHANNELS + c) * height
    pivot = load_as_fp32(row_means + start + height // 2, channel_mask)
    sums = tl.zeros((BLOCK_ROWS, BLOCK_CHANNELS), tl.float32)
    squares = tl.zeros((BLOCK_ROWS, BLOCK_CHANNELS), tl.float32)
    first_row = 0
    while first_row < height:
        y = first_row + tl.arange(0, BLOCK_ROWS)[:, None]
        first_row += BLOCK_ROWS
        deviations = tl.where(y < height, load_as_fp32(row_means + start + y, channel_mask & (y < height)) - pivot, 0.0)
        sums += deviations
        squares += deviations * deviations + load_as_fp32(row_variances + start + y, channel_mask & (y < height))
    shift = tl.sum(sums, 0)[None, :] / height
    variance = tl.sum(squares, 0)[None, :] / height - shift * shift
    contrast = tl.sqrt_rn(tl.where(variance < 0, 0.0, variance)) + (pivot + shift)
    weights = load_as_fp32(reduce_weight + h * CHANNELS + c, channel_mask & (h < HIDDEN_CHANNELS))
    hidden = tl.sum(contrast * weights, 1)[:, None] + load_as_fp32(reduce_bias + h, h < HIDDEN_CHANNELS)
    hidden = tl.where(hidden < 0, 0.0, hidden)
    terms = hidden * load_as_fp32(expand_weight + c * HIDDEN_CHANNELS + h, channel_mask & (h < HIDDEN_CHANNELS))
    pointers = gates + image * CHANNELS + c
    tl.store(
        pointers, tl.sigmoid(tl.sum(terms, 0)[None, :] + load_as_fp32(expand_bias + c, channel_mask)), channel_mask
    )


@TritonKernel
def triton_apply_gates_fwd_kernel(
    x: tl.tensor, row_gates: tl.tensor, column_gates: tl.tensor, weight: tl.tensor, bias: tl.tensor,
    residual: tl.tensor, out: tl.tensor,
    pixel_count: tl.int32, width: tl.int32,
    CHANNELS: tl.constexpr, IS_COORDINATE: tl.constexpr, HAS_PROJECTION: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """For contrast attention, `row_gates` holds one gate per channel and `column_gates` is unused."""
    image, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    c = tl.arange(0, BLOCK_CHANNELS)[None, :]
    offsets, mask = index_nchw(image, p, c, pixel_count, CHANNELS)
    y = load_as_fp32(x + offsets, mask)
    if IS_COORDINATE:
        y *= load_as_fp32(row_gates + (image * (pixel_count // width) + p // width) * CHANNELS + c, mask)
        y *= load_as_fp32(column_gates + (image * width + p % width) * CHANNELS + c, mask)
    else:
        y *= load_as_fp32(row_gates + image * CHANNELS + c, c < CHANNELS)
    if HAS_PROJECTION:
        y = apply_linear(y, weight, bias, c, c < CHANNELS, CHANNELS, x.dtype.element_ty, PRECISION)
        y += load_as_fp32(residual + offsets, mask)
    store_cast(out + offsets, y, mask)


def _compute_gates(
    context: LaunchContext, x: Tensor, tensors: NamedTensors, prefix: str, is_coordinate: bool
) -> tuple[Tensor, Tensor]:
    """Return the row gates and the column gates, or twice the channel gates of contrast attention."""
    batch_size, channel_count, height, width = x.shape
    reduce_weight, reduce_bias = tensors[prefix + "reduce.weight"], tensors[prefix + "reduce.bias"]
    row_block_count, hidden_channels = -(-height // _BLOCK_ROWS), reduce_bias.shape[0]
    block_channels, block_hidden = pad_to_block(channel_count), pad_to_block(hidden_channels)

    def allocate_fp32(*shape: int) -> Tensor:
        return x.new_empty((batch_size, *shape), dtype=torch.float32)

    def compute_coordinate_gates(sums: Tensor, layer_name: str, length: int, sum_count: int, divisor: int) -> Tensor:
        gates = allocate_fp32(length, channel_count)
        triton_coordinate_gates_fwd_kernel(
            context, batch_size * -(-length // _BLOCK_POSITIONS), _NUM_WARPS,
            partial_sums=sums, reduce_weight=reduce_weight, reduce_bias=reduce_bias,
            expand_weight=tensors[layer_name + ".weight"], expand_bias=tensors[layer_name + ".bias"], gates=gates,
            length=length, partial_sum_count=sum_count, divisor=divisor,
            CHANNELS=channel_count, HIDDEN_CHANNELS=hidden_channels, BLOCK_CHANNELS=block_channels,
            BLOCK_HIDDEN=block_hidden, BLOCK_POSITIONS=_BLOCK_POSITIONS, PRECISION="tf32x3",
        )  # fmt: skip
        return gates

    row_means = allocate_fp32(channel_count, height)
    statistics = allocate_fp32(channel_count, row_block_count * width if is_coordinate else height)
    triton_attention_pool_fwd_kernel(
        context, batch_size * channel_count * row_block_count, _NUM_WARPS,
        x=x, row_means=row_means, statistics=statistics, pixel_count=height * width, row_pixel_count=width,
        IS_COORDINATE=is_coordinate, BLOCK_ROWS=_BLOCK_ROWS,
    )  # fmt: skip
    if is_coordinate:
        return (
            compute_coordinate_gates(row_means, prefix + "expand_h", height, sum_count=1, divisor=1),
            compute_coordinate_gates(statistics, prefix + "expand_w", width, sum_count=row_block_count, divisor=height),
        )
    channel_gates = allocate_fp32(channel_count)
    triton_contrast_gates_fwd_kernel(
        context, batch_size, _NUM_WARPS,
        row_means=row_means, row_variances=statistics, reduce_weight=reduce_weight, reduce_bias=reduce_bias,
        expand_weight=tensors[prefix + "expand.weight"], expand_bias=tensors[prefix + "expand.bias"],
        gates=channel_gates, height=height,
        CHANNELS=channel_count, HIDDEN_CHANNELS=hidden_channels,
        BLOCK_CHANNELS=block_channels, BLOCK_HIDDEN=block_hidden, BLOCK_ROWS=_BLOCK_ROWS,
    )  # fmt: skip
    return channel_gates, channel_gates


def launch_attention(
    context: LaunchContext,
    x: Tensor,
    tensors: NamedTensors,
    out: Tensor,
    *,
    prefix: str,
    is_coordinate: bool,
    residual: Tensor | None = None,
) -> None:
    """Gate `x` with the parameters under `prefix`. With `residual`, apply proj_out and add it. `out` may be `x`."""
    batch_size, channel_count, height, width = x.shape
    tile, pixel_count = select_tile_config(channel_count, x.element_size()), height * width
    row_gates, column_gates = _compute_gates(context, x, tensors, prefix, is_coordinate)
    has_projection = residual is not None
    triton_apply_gates_fwd_kernel(
        context, tile.get_grid_size(batch_size, pixel_count), tile.num_warps,
        x=x, row_gates=row_gates, column_gates=column_gates,
        weight=tensors["proj_out.weight"] if has_projection else x,
        bias=tensors["proj_out.bias"] if has_projection else x,
        residual=residual if has_projection else x, out=out, pixel_count=pixel_count, width=width,
        CHANNELS=channel_count, IS_COORDINATE=is_coordinate, HAS_PROJECTION=has_projection,
        BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels, PRECISION=context.precision,
    )  # fmt: skip


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    return check_channel_limit(shape[1])


def launch(context: LaunchContext, tensors: NamedTensors, options: Options, out: Tensor) -> None:
    launch_attention(context, tensors["x"], tensors, out, prefix="", is_coordinate=True)

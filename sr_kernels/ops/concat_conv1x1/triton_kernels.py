"""A 1x1 convolution of the concatenation of up to three tensors, as a sum of one matrix product for each."""

import triton.language as tl
from torch import Tensor

from ...runtime.signature import NamedTensors, Shape
from ...runtime.triton_launcher import LaunchContext, TritonKernel
from ...runtime.triton_tiles import (
    apply_leaky_relu,
    check_channel_limit,
    dot_weight_rows,
    get_tile_indices,
    index_nchw,
    load_as_fp32,
    select_tile_config,
    store_cast,
)
from .signature import Options

MAX_INPUTS = 3


@TritonKernel
def triton_concat_conv1x1_fwd_kernel(
    x0: tl.tensor, x1: tl.tensor, x2: tl.tensor, residual: tl.tensor, weight: tl.tensor, bias: tl.tensor,
    out: tl.tensor,
    pixel_count: tl.int32,
    IN_CHANNELS: tl.constexpr, INPUT_COUNT: tl.constexpr, OUT_CHANNELS: tl.constexpr,
    HAS_RESIDUAL: tl.constexpr, HAS_LEAKY_RELU: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    image, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    c = tl.arange(0, BLOCK_CHANNELS)[None, :]
    offsets, mask = index_nchw(image, p, c, pixel_count, IN_CHANNELS)
    inputs = x0, x1, x2
    y = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    for j in tl.static_range(INPUT_COUNT):
        rows, end = weight + (c * INPUT_COUNT + j) * IN_CHANNELS, tl.where(c < OUT_CHANNELS, IN_CHANNELS, 0)
        y = dot_weight_rows(load_as_fp32(inputs[j] + offsets, mask), rows, 0, end, y, out.dtype.element_ty, PRECISION)
    y += load_as_fp32(bias + c, c < OUT_CHANNELS)
    offsets, mask = index_nchw(image, p, c, pixel_count, OUT_CHANNELS)
    if HAS_RESIDUAL:
        y += load_as_fp32(residual + offsets, mask)
    store_cast(out + offsets, apply_leaky_relu(y) if HAS_LEAKY_RELU else y, mask)


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    if options.input_count > MAX_INPUTS:
        return f"the Triton kernel supports at most {MAX_INPUTS} input tensors, got {options.input_count}"
    return check_channel_limit(shape[1], options.out_channels)


def launch(context: LaunchContext, tensors: NamedTensors, options: Options, out: Tensor) -> None:
    x = tensors["x"]
    batch_size, in_channels, height, width = x.shape
    tile, pixel_count = select_tile_config(max(in_channels, options.out_channels), out.element_size()), height * width
    triton_concat_conv1x1_fwd_kernel(
        context, tile.get_grid_size(batch_size, pixel_count), tile.num_warps,
        x0=x,
        x1=tensors["features.1"] if options.input_count > 1 else x,
        x2=tensors["features.2"] if options.input_count > 2 else x,
        residual=tensors["features.total"] if options.has_residual else out,
        weight=tensors["conv.weight"], bias=tensors["conv.bias"], out=out, pixel_count=pixel_count,
        IN_CHANNELS=in_channels, INPUT_COUNT=options.input_count, OUT_CHANNELS=options.out_channels,
        HAS_RESIDUAL=options.has_residual, HAS_LEAKY_RELU=options.has_activation,
        BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels, PRECISION=context.precision,
    )  # fmt: skip

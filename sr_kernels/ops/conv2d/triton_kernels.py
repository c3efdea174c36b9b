"""A dense convolution of NCHW tensors, as an implicit GEMM over its taps, 32 at a time."""

import triton.language as tl
from torch import Tensor

from ...runtime.signature import NamedTensors
from ...runtime.triton_launcher import LaunchContext, TritonKernel
from ...runtime.triton_tiles import (
    apply_gelu,
    dot_accumulate,
    get_tile_indices,
    index_nchw,
    load_as_fp32,
    select_tile_config,
    store_cast,
)
from .signature import Options


@TritonKernel
def triton_conv2d_fwd_kernel(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, operand: tl.tensor, out: tl.tensor,
    pixel_count: tl.int32, width: tl.int32,
    IN_CHANNELS: tl.constexpr, OUT_CHANNELS: tl.constexpr, KERNEL_SIZE: tl.constexpr, EPILOGUE: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    TAP_COUNT: tl.constexpr = IN_CHANNELS * KERNEL_SIZE * KERNEL_SIZE
    RADIUS: tl.constexpr = KERNEL_SIZE // 2
    image, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    column = p % width
    for first_channel in range(0, OUT_CHANNELS, BLOCK_CHANNELS):
        c = first_channel + tl.arange(0, BLOCK_CHANNELS)[None, :]
        y = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
        for first_tap in range(0, TAP_COUNT, 32):
            k = first_tap + tl.arange(0, 32)
            if KERNEL_SIZE == 1:
                tap_offsets, tap_mask = index_nchw(image, p, k[None, :], pixel_count, IN_CHANNELS)
            else:
                dy, dx = (k // KERNEL_SIZE % KERNEL_SIZE - RADIUS)[None, :], (k % KERNEL_SIZE - RADIUS)[None, :]
                tap, in_channel = p + (dy * width + dx), (k // (KERNEL_SIZE * KERNEL_SIZE))[None, :]
                tap_offsets, tap_mask = index_nchw(image, tap, in_channel, pixel_count, IN_CHANNELS)
                tap_mask &= (tap >= 0) & (column + dx >= 0) & (column + dx < width)
            weights = load_as_fp32(weight + c * TAP_COUNT + k[:, None], (c < OUT_CHANNELS) & (k[:, None] < TAP_COUNT))
            y = dot_accumulate(load_as_fp32(x + tap_offsets, tap_mask), weights, y, out.dtype.element_ty, PRECISION)
        y += load_as_fp32(bias + c, c < OUT_CHANNELS)
        offsets, mask = index_nchw(image, p, c, pixel_count, OUT_CHANNELS)
        if EPILOGUE == "gelu":
            y = apply_gelu(y)
        elif EPILOGUE == "add":
            y += load_as_fp32(operand + offsets, mask)
        elif EPILOGUE == "multiply":
            y *= load_as_fp32(operand + offsets, mask)
        store_cast(out + offsets, y, mask)


def launch_conv(
    context: LaunchContext,
    x: Tensor,
    tensors: NamedTensors,
    layer_name: str,
    out: Tensor,
    epilogue: str = "",
    operand: Tensor | None = None,
) -> Tensor:
    """Fill and return `out`. `epilogue` is "gelu", or "add" or "multiply" with `operand`, a tensor like `out`."""
    weight = tensors[layer_name + ".weight"]
    batch_size, _, height, width = x.shape
    out_channels, in_channels, kernel_size, _ = weight.shape
    tile, pixel_count = select_tile_config(min(out_channels, 64), out.element_size()), height * width
    triton_conv2d_fwd_kernel(
        context, tile.get_grid_size(batch_size, pixel_count), tile.num_warps,
        x=x, weight=weight, bias=tensors[layer_name + ".bias"], operand=out if operand is None else operand, out=out,
        pixel_count=pixel_count, width=width,
        IN_CHANNELS=in_channels, OUT_CHANNELS=out_channels, KERNEL_SIZE=kernel_size, EPILOGUE=epilogue,
        BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels, PRECISION=context.precision,
    )  # fmt: skip
    return out


def launch(context: LaunchContext, tensors: NamedTensors, options: Options, out: Tensor) -> None:
    launch_conv(context, tensors["x"], tensors, "conv", out)

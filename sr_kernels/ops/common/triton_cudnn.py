"""Dense 3x3 convolutions, which cuDNN computes, and the kernels before and after them.

cuDNN is fastest on NHWC tensors, and PyTorch adds a bias in a separate pass. So consecutive convolutions stay in NHWC,
and one kernel after each fuses the bias with the rest of the epilogue.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from ...runtime.triton_launcher import LaunchContext, TritonKernel
from ...runtime.triton_tiles import (
    apply_leaky_relu,
    get_tile_indices,
    index_nchw,
    load_as_fp32,
    select_tile_config,
    store_cast,
)


@triton.jit
def _index_nhwc(
    image: tl.tensor, p: tl.tensor, c: tl.tensor, pixel_count: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the offsets and mask of pixels `p` and channels `c` in an NHWC tensor."""
    return (image * pixel_count + p) * CHANNELS + c, (p < pixel_count) & (c >= 0) & (c < CHANNELS)


@TritonKernel
def triton_nchw_to_nhwc_kernel(
    x: tl.tensor, residual: tl.tensor, out: tl.tensor,
    pixel_count: tl.int32,
    CHANNELS: tl.constexpr, HAS_RESIDUAL: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    image, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    c = tl.arange(0, BLOCK_CHANNELS)[None, :]
    offsets, mask = index_nchw(image, p, c, pixel_count, CHANNELS)
    y = load_as_fp32(x + offsets, mask)
    if HAS_RESIDUAL:
        y += load_as_fp32(residual + offsets, mask)
    offsets, mask = _index_nhwc(image, p, c, pixel_count, CHANNELS)
    store_cast(out + offsets, y, mask)


@TritonKernel
def triton_bias_act_split_kernel(
    x: tl.tensor, bias: tl.tensor, nchw: tl.tensor, remainder: tl.tensor,
    pixel_count: tl.int32, channel_offset: tl.int32,
    CHANNELS: tl.constexpr, NCHW_CHANNELS: tl.constexpr, DISTILLED_CHANNELS: tl.constexpr, HAS_RESIDUAL: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """Add the bias. `nchw` is the residual, or receives DISTILLED_CHANNELS channels. LeakyReLU precedes a split."""
    image, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    c = tl.arange(0, BLOCK_CHANNELS)[None, :]
    offsets, mask = _index_nhwc(image, p, c, pixel_count, CHANNELS)
    y = load_as_fp32(x + offsets, mask) + load_as_fp32(bias + c, c < CHANNELS)
    offsets, mask = index_nchw(image, p, channel_offset + c, pixel_count, NCHW_CHANNELS)
    if HAS_RESIDUAL:
        y += load_as_fp32(nchw + offsets, mask)
    if DISTILLED_CHANNELS:
        if DISTILLED_CHANNELS < CHANNELS:
            y = apply_leaky_relu(y)
        store_cast(nchw + offsets, y, mask & (c < DISTILLED_CHANNELS))
    if DISTILLED_CHANNELS < CHANNELS:
        offsets, mask = _index_nhwc(image, p, c - DISTILLED_CHANNELS, pixel_count, CHANNELS - DISTILLED_CHANNELS)
        store_cast(remainder + offsets, y, mask)


def convert_to_nhwc(context: LaunchContext, x: Tensor, dtype: torch.dtype, residual: Tensor | None = None) -> Tensor:
    """Return `x`, or `x + residual`, with shape (N, H, W, C)."""
    batch_size, channel_count, height, width = x.shape
    tile, pixel_count = select_tile_config(channel_count, x.element_size()), height * width
    out = x.new_empty((batch_size, height, width, channel_count), dtype=dtype)
    triton_nchw_to_nhwc_kernel(
        context, tile.get_grid_size(batch_size, pixel_count), tile.num_warps,
        x=x, residual=x if residual is None else residual, out=out, pixel_count=pixel_count,
        CHANNELS=channel_count, HAS_RESIDUAL=residual is not None,
        BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels,
    )  # fmt: skip
    return out


def convolve_nhwc(context: LaunchContext, x: Tensor, weight: Tensor) -> Tensor:
    """Return a 3x3 convolution without its bias. `x` and the result have shape (N, H, W, C)."""
    weight = convert_to_nhwc(context, weight, x.dtype)
    return F.conv2d(x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), padding=1).permute(0, 2, 3, 1).contiguous()


def apply_epilogue(
    context: LaunchContext,
    x: Tensor,
    *,
    bias: Tensor,
    nchw: Tensor,
    distilled_channels: int = 0,
    channel_offset: int = 0,
    has_residual: bool = False,
) -> Tensor:
    """Add `bias` to the result `x` of `convolve_nhwc`, and with `has_residual` also `nchw`.

    Store the first `distilled_channels` channels to `nchw` at `channel_offset`. Return the others, which may alias `x`.
    """
    batch_size, height, width, channel_count = x.shape
    tile, pixel_count = select_tile_config(channel_count, x.element_size()), height * width
    is_split = 0 < distilled_channels < channel_count
    remainder = x.new_empty((batch_size, height, width, channel_count - distilled_channels)) if is_split else x
    triton_bias_act_split_kernel(
        context, tile.get_grid_size(batch_size, pixel_count), tile.num_warps,
        x=x, bias=bias, nchw=nchw, remainder=remainder, pixel_count=pixel_count, channel_offset=channel_offset,
        CHANNELS=channel_count, NCHW_CHANNELS=nchw.shape[1], DISTILLED_CHANNELS=distilled_channels,
        HAS_RESIDUAL=has_residual, BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels,
    )  # fmt: skip
    return remainder

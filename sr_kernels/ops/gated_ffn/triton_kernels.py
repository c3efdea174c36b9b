"""The gated feed-forward network, in two launches because the gate reads the hidden channels of adjacent pixels."""

import triton
import triton.language as tl
from torch import Tensor

from ...runtime.signature import NamedTensors, Shape
from ...runtime.triton_launcher import LaunchContext, TritonKernel
from ...runtime.triton_tiles import (
    allocate_padded_nhwc,
    apply_depthwise,
    apply_gelu,
    apply_linear,
    check_channel_limit,
    get_tile_indices,
    index_nchw,
    index_padded_nhwc,
    load_as_fp32,
    select_tile_config,
    store_cast,
)
from .signature import Options


@triton.jit
def compute_input_projection(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, u: tl.tensor, v: tl.tensor,
    image: tl.tensor, p: tl.tensor, pixel_count: tl.tensor,
    CHANNELS: tl.constexpr, HIDDEN_CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """Store the two halves of gelu(proj_in(x)) to `u` and `v`, which are padded NHWC."""
    DTYPE: tl.constexpr = u.dtype.element_ty
    c = tl.arange(0, x.shape[1])[None, :]
    offsets, mask = index_padded_nhwc(image, p, c, pixel_count, HIDDEN_CHANNELS)
    y = apply_linear(x, weight, bias, c, c < HIDDEN_CHANNELS, CHANNELS, DTYPE, PRECISION)
    store_cast(u + offsets, apply_gelu(y), mask)
    y = apply_linear(x, weight, bias, HIDDEN_CHANNELS + c, c < HIDDEN_CHANNELS, CHANNELS, DTYPE, PRECISION)
    store_cast(v + offsets, apply_gelu(y), mask)


@TritonKernel
def triton_gated_ffn_input_fwd_kernel(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, u: tl.tensor, v: tl.tensor,
    pixel_count: tl.int32,
    CHANNELS: tl.constexpr, HIDDEN_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    image, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    offsets, mask = index_nchw(image, p, tl.arange(0, BLOCK_CHANNELS)[None, :], pixel_count, CHANNELS)
    values = load_as_fp32(x + offsets, mask)
    compute_input_projection(values, weight, bias, u, v, image, p, pixel_count, CHANNELS, HIDDEN_CHANNELS, PRECISION)


@TritonKernel
def triton_gated_ffn_output_fwd_kernel(
    u: tl.tensor, v: tl.tensor, gate_weight: tl.tensor, gate_bias: tl.tensor, weight: tl.tensor, bias: tl.tensor,
    out: tl.tensor,
    pixel_count: tl.int32, width: tl.int32,
    CHANNELS: tl.constexpr, HIDDEN_CHANNELS: tl.constexpr, KERNEL_SIZE: tl.constexpr, ACCUMULATE: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    image, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    c = tl.arange(0, BLOCK_CHANNELS)[None, :]
    offsets, mask = index_padded_nhwc(image, p, c, pixel_count, HIDDEN_CHANNELS)
    hidden = load_as_fp32(u + offsets, mask)
    hidden *= apply_depthwise(v, gate_weight, gate_bias, image, p, c, pixel_count, width, HIDDEN_CHANNELS, KERNEL_SIZE)
    y = apply_linear(hidden, weight, bias, c, c < CHANNELS, HIDDEN_CHANNELS, u.dtype.element_ty, PRECISION)
    if ACCUMULATE:
        offsets, mask = index_padded_nhwc(image, p, c, pixel_count, CHANNELS)
        y += load_as_fp32(out + offsets, mask)
    else:
        offsets, mask = index_nchw(image, p, c, pixel_count, CHANNELS)
    store_cast(out + offsets, y, mask)


def launch_output_projection(
    context: LaunchContext,
    tensors: NamedTensors,
    *,
    prefix: str,
    u: Tensor,
    v: Tensor,
    out: Tensor,
    accumulate: bool,
) -> None:
    """Store proj_out(u * gate(v)) to an NCHW `out`, or with `accumulate` add it to a padded NHWC `out`."""
    gate_weight, weight = tensors[prefix + "gate.weight"], tensors[prefix + "proj_out.weight"]
    batch_size, height, width, _ = u.shape
    channel_count, hidden_channels, _, _ = weight.shape
    tile, pixel_count = select_tile_config(max(channel_count, hidden_channels), out.element_size()), height * width
    triton_gated_ffn_output_fwd_kernel(
        context, tile.get_grid_size(batch_size, pixel_count), tile.num_warps,
        u=u, v=v, gate_weight=gate_weight, gate_bias=tensors[prefix + "gate.bias"],
        weight=weight, bias=tensors[prefix + "proj_out.bias"], out=out, pixel_count=pixel_count, width=width,
        CHANNELS=channel_count, HIDDEN_CHANNELS=hidden_channels, KERNEL_SIZE=gate_weight.shape[3],
        ACCUMULATE=accumulate,
        BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels, PRECISION=context.precision,
    )  # fmt: skip


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    return check_channel_limit(shape[1], options.hidden_channels)


def launch(context: LaunchContext, tensors: NamedTensors, options: Options, out: Tensor) -> None:
    x, hidden_channels = tensors["x"], options.hidden_channels
    batch_size, channel_count, height, width = x.shape
    tile, pixel_count = select_tile_config(max(channel_count, hidden_channels), out.element_size()), height * width
    u, v = allocate_padded_nhwc(x, hidden_channels), allocate_padded_nhwc(x, hidden_channels)
    triton_gated_ffn_input_fwd_kernel(
        context, tile.get_grid_size(batch_size, pixel_count), tile.num_warps,
        x=x, weight=tensors["proj_in.weight"], bias=tensors["proj_in.bias"], u=u, v=v, pixel_count=pixel_count,
        CHANNELS=channel_count, HIDDEN_CHANNELS=hidden_channels,
        BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels, PRECISION=context.precision,
    )  # fmt: skip
    launch_output_projection(context, tensors, prefix="", u=u, v=v, out=out, accumulate=False)

"""What the Triton kernels share: tiles of pixels by channels, and the layers that operate on them.

A program processes BLOCK_PIXELS consecutive pixels of one image, with all channels padded to a power of two, so that
one 1x1 convolution feeds the next in registers. Values are float32, and are rounded only for a dot or a store.

The caller's tensors are NCHW. The input of a depthwise convolution is padded NHWC instead: a pixel's channels are
padded to a multiple of 8, so that all taps are vector loads at any width.
"""

from functools import cache
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .. import constants
from .gpu import INTERPRETED

MAX_CHANNELS = 128

# Triton's cache key includes the value of a tl.constexpr global that a kernel reads by name, but not an attribute.
LAYER_NORM_EPS = tl.constexpr(constants.LAYER_NORM_EPS)
GROUP_NORM_EPS = tl.constexpr(constants.GROUP_NORM_EPS)
LEAKY_RELU_NEGATIVE_SLOPE = tl.constexpr(constants.LEAKY_RELU_NEGATIVE_SLOPE)
_INTERPRETED = tl.constexpr(INTERPRETED)


class TileConfig(NamedTuple):
    block_pixels: int
    block_channels: int
    num_warps: int

    def get_grid_size(self, batch_size: int, pixel_count: int) -> int:
        return batch_size * -(-pixel_count // self.block_pixels)


def check_channel_limit(*channel_counts: int) -> str | None:
    """Return the reason why a tile cannot hold the largest of `channel_counts`, or None if it can."""
    if max(channel_counts) > MAX_CHANNELS:
        return f"the Triton kernels support at most {MAX_CHANNELS} channels, got {max(channel_counts)}"
    return None


@cache
def select_tile_config(channel_count: int, element_size: int) -> TileConfig:
    """Return the largest tile whose kernels fit a thread's 255 registers."""
    if channel_count > 64:
        return TileConfig(64 // element_size, pad_to_block(channel_count), 8)
    return TileConfig(128 // element_size, pad_to_block(channel_count), 4)


def pad_to_block(count: int) -> int:
    """Round up to a power of two, and to at least the 16 that tl.dot requires."""
    return max(16, 1 << (count - 1).bit_length())


def allocate_padded_nhwc(like: Tensor, channel_count: int) -> Tensor:
    batch_size, _, height, width = like.shape
    return like.new_empty((batch_size, height, width, -(-channel_count // 8) * 8))


@triton.jit
def get_tile_indices(pixel_count: tl.tensor, BLOCK_PIXELS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return this program's image index, and its pixel indices as a column."""
    tile_count = tl.cdiv(pixel_count, BLOCK_PIXELS)
    image = (tl.program_id(0) // tile_count).to(tl.int64)
    return image, tl.program_id(0) % tile_count * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]


@triton.jit
def index_nchw(
    image: tl.tensor, p: tl.tensor, c: tl.tensor, pixel_count: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the offsets and mask of pixels `p` and channels `c` in an NCHW tensor."""
    return (image * CHANNELS + c) * pixel_count + p, (p < pixel_count) & (c < CHANNELS)


@triton.jit
def index_padded_nhwc(
    image: tl.tensor, p: tl.tensor, c: tl.tensor, pixel_count: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the offsets and mask of pixels `p` and channels `c` in a padded NHWC tensor, including the padding."""
    STRIDE: tl.constexpr = (CHANNELS + 7) // 8 * 8
    return (image * pixel_count + p) * STRIDE + c, (p < pixel_count) & (c < STRIDE)


@triton.jit
def load_as_fp32(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask, 0.0).to(tl.float32)


@triton.jit
def _round_mantissa(x: tl.tensor, DROPPED_BITS: tl.constexpr) -> tl.tensor:
    bits = (x.to(tl.int32, bitcast=True) + (1 << (DROPPED_BITS - 1))) & -(1 << DROPPED_BITS)
    return tl.where(x == x, bits.to(tl.float32, bitcast=True), x)


@triton.jit
def _downcast(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    if _INTERPRETED and DTYPE.is_bf16():  # the interpreter would truncate
        x = _round_mantissa(x, 16)
    return x.to(DTYPE)


@triton.jit
def store_cast(pointers: tl.tensor, x: tl.tensor, mask: tl.tensor) -> None:
    tl.store(pointers, _downcast(x, pointers.dtype.element_ty), mask)


@triton.jit
def _cast_dot_operand(x: tl.tensor, DTYPE: tl.constexpr, PRECISION: tl.constexpr) -> tl.tensor:
    if DTYPE.is_fp32() and PRECISION == "tf32":  # tensor cores would truncate
        x = _round_mantissa(x, 13)
    x = _downcast(x, DTYPE)
    if _INTERPRETED:  # the interpreter cannot multiply bfloat16
        x = x.to(tl.float32)
    return x


@triton.jit
def dot_accumulate(
    a: tl.tensor, b: tl.tensor, accumulator: tl.tensor, DTYPE: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tensor:
    """Return accumulator + a @ b, with the float32 tiles `a` and `b` rounded to DTYPE."""
    a, b = _cast_dot_operand(a, DTYPE, PRECISION), _cast_dot_operand(b, DTYPE, PRECISION)
    return tl.dot(a, b, accumulator, input_precision=PRECISION)


@triton.jit
def dot_weight_rows(
    x: tl.tensor,
    rows: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    accumulator: tl.tensor,
    DTYPE: tl.constexpr,
    PRECISION: tl.constexpr,
    K_OFFSET: tl.constexpr = 0,
    MAX_FP32_K: tl.constexpr = 64,
) -> tl.tensor:
    """Return accumulator + x @ weights. `rows` has a pointer per output, and input k's weight is rows[k].

    Weights outside begin <= k < end are zero. A float32 dot with K = 128 would spill, so it is split into four.
    """
    K: tl.constexpr = x.shape[1]
    if DTYPE.is_fp32() and K > MAX_FP32_K:
        low, high = tl.split(tl.permute(tl.reshape(x, (x.shape[0], 2, K // 2)), (0, 2, 1)))
        accumulator = dot_weight_rows(low, rows, begin, end, accumulator, DTYPE, PRECISION, K_OFFSET, 32)
        accumulator = dot_weight_rows(high, rows, begin, end, accumulator, DTYPE, PRECISION, K_OFFSET + K // 2, 32)
    else:
        k = K_OFFSET + tl.arange(0, K)[:, None]
        accumulator = dot_accumulate(x, load_as_fp32(rows + k, (k >= begin) & (k < end)), accumulator, DTYPE, PRECISION)
    return accumulator


@triton.jit
def apply_linear(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out_channels: tl.tensor,
    out_mask: tl.tensor,
    IN_CHANNELS: tl.constexpr,
    DTYPE: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Return the channels `out_channels`, a row of indices, of a 1x1 convolution. Masked channels are zero."""
    zeros = tl.zeros((x.shape[0], out_channels.shape[1]), tl.float32)
    rows, begin = weight + out_channels * IN_CHANNELS, tl.where(out_mask, 0, IN_CHANNELS)
    y = dot_weight_rows(x, rows, begin, IN_CHANNELS, zeros, DTYPE, PRECISION)
    return y + load_as_fp32(bias + out_channels, out_mask)


@triton.jit
def apply_layer_norm(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, c: tl.tensor, CHANNELS: tl.constexpr
) -> tl.tensor:
    """The padding channels of `x` must be zero, and are zero in the result."""
    channel_mask = c < CHANNELS
    centered = tl.where(channel_mask, x - tl.sum(x, 1)[:, None] * (1.0 / CHANNELS), 0.0)
    rstd = tl.rsqrt(tl.sum(centered * centered, 1)[:, None] * (1.0 / CHANNELS) + LAYER_NORM_EPS)
    return centered * rstd * load_as_fp32(weight + c, channel_mask) + load_as_fp32(bias + c, channel_mask)


@triton.jit
def apply_depthwise(
    source: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    image: tl.tensor,
    p: tl.tensor,
    c: tl.tensor,
    pixel_count: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    KERNEL_SIZE: tl.constexpr,
) -> tl.tensor:
    """Return a depthwise convolution of `source`, a padded NHWC tensor."""
    column = p % width
    accumulator = tl.zeros((p.shape[0], c.shape[1]), tl.float32) + load_as_fp32(bias + c, c < CHANNELS)
    for ky in range(KERNEL_SIZE):
        for kx in tl.static_range(KERNEL_SIZE):
            dx = kx - KERNEL_SIZE // 2
            tap = p + (ky - KERNEL_SIZE // 2) * width + dx
            offsets, mask = index_padded_nhwc(image, tap, c, pixel_count, CHANNELS)
            values = load_as_fp32(source + offsets, mask & ((tap >= 0) & (column + dx >= 0) & (column + dx < width)))
            accumulator += values * load_as_fp32(weight + (c * KERNEL_SIZE + ky) * KERNEL_SIZE + kx, c < CHANNELS)
    return accumulator


@triton.jit
def apply_gelu(x: tl.tensor) -> tl.tensor:
    """The rational approximation of the CPU kernels' activations.h. It takes half the instructions of erf."""
    a = tl.abs(x)
    numerator = (0.0173123633269 * a - 0.238425930777) * a + 0.840896325117
    denominator = (0.000326111003225 * a + 0.000166151396366) * a + 0.00206814156337
    denominator = ((denominator * a + 0.0635441428421) * a - 0.0840721111883) * a + 1.0
    root = numerator / denominator
    return tl.maximum(x, 0.0) - (root * root) * (root * root) * a


@triton.jit
def apply_leaky_relu(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, LEAKY_RELU_NEGATIVE_SLOPE * x, x)

"""The gates of shuffle attention, which the forward and the backward Triton kernels share.

The moments have the shape (N, chunk_count, 3, C / 2). HALF_GROUP_SIZE is C / (2 * groups).
"""

import triton
import triton.language as tl

from .triton_tiles import GROUP_NORM_EPS, load_as_fp32


@triton.jit
def get_moments_offset(
    c: tl.tensor, CHANNELS: tl.constexpr, HALF_GROUP_SIZE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the offset of channel c's mean, and whether c is in a spatial half. Its variance is at offset + C / 2."""
    half = c // HALF_GROUP_SIZE % 2
    return half * (CHANNELS // 2) + c // (2 * HALF_GROUP_SIZE) * HALF_GROUP_SIZE + c % HALF_GROUP_SIZE, half == 1


@triton.jit
def apply_gate(
    x: tl.tensor, gates: tl.tensor, image: tl.tensor, c: tl.tensor, mask: tl.tensor, CHANNELS: tl.constexpr
) -> tl.tensor:
    pointers = gates + image * 3 * CHANNELS + c
    mean, slope = load_as_fp32(pointers, mask), load_as_fp32(pointers + CHANNELS, mask)
    intercept = load_as_fp32(pointers + 2 * CHANNELS, mask)
    return x * tl.sigmoid((x - mean) * slope + intercept)


@triton.jit
def unshuffle_channel(c: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    """Return the input channel that the shuffle moves to output channel c."""
    return c % 2 * (CHANNELS // 2) + c // 2


@triton.jit
def compute_gate_coefficients(
    moments: tl.tensor, chunk_stride: tl.tensor, value_count: tl.tensor, chunk_size: tl.tensor,
    parameters: tl.tuple, c: tl.tensor, CHANNELS: tl.constexpr, HALF_GROUP_SIZE: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Return channel c's mean, slope and intercept, then the mean's rounding error and the reciprocal of its std.

    `moments` are one image's, over `value_count` values in chunks of `chunk_size`. Sums are float64.
    """
    channel_weight, channel_bias, spatial_weight, spatial_bias, norm_weight, norm_bias = parameters
    chunk_count = tl.cdiv(value_count, chunk_size)
    offset, is_spatial = get_moments_offset(c, CHANNELS, HALF_GROUP_SIZE)
    sums, squares = tl.zeros((512,), tl.float64), tl.zeros((512,), tl.float64)
    first_chunk = 0
    while first_chunk < chunk_count:  # Triton 3.6's interpreter cannot run a `for` loop with a run-time bound
        i = first_chunk + tl.arange(0, 512)
        first_chunk += 512
        pointers = moments + i.to(tl.int64) * chunk_stride + offset
        count = tl.minimum(value_count - i.to(tl.int64) * chunk_size, chunk_size).to(tl.float64)
        means = load_as_fp32(pointers, i < chunk_count).to(tl.float64)
        sums += count * means
        variances = load_as_fp32(pointers + CHANNELS // 2, i < tl.where(is_spatial, chunk_count, 0)).to(tl.float64)
        squares += count * (means * means + variances)
    exact_mean = tl.sum(sums) / value_count
    variance = (tl.sum(squares) / value_count - exact_mean * exact_mean).to(tl.float32)
    mean, j = exact_mean.to(tl.float32), c % HALF_GROUP_SIZE
    rounding_error, std = (mean - exact_mean).to(tl.float32), tl.sqrt_rn(tl.maximum(variance, 0.0) + GROUP_NORM_EPS)
    if is_spatial:
        weight = tl.load(spatial_weight + j).to(tl.float32)
        slope = weight * tl.load(norm_weight + j).to(tl.float32) / std
        intercept = weight * tl.load(norm_bias + j).to(tl.float32) + tl.load(spatial_bias + j).to(tl.float32)
        intercept += rounding_error * slope  # significant where the variance is near zero
    else:
        slope = 0.0
        intercept = tl.load(channel_weight + j).to(tl.float32) * mean + tl.load(channel_bias + j).to(tl.float32)
    return mean, slope, intercept, rounding_error, 1 / std

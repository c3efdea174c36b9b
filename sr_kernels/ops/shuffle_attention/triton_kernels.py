"""Shuffle attention: the moments of chunks of each channel, the gate coefficients, and the gating.

The moments have the layout of an HFEM's statistics, (N, chunk_count, 3, C / 2), so one kernel computes the
coefficients for both. HALF_GROUP_SIZE is C / (2 * groups), the length of each parameter.
"""

import torch
import triton.language as tl
from torch import Tensor

from ...runtime.signature import NamedTensors
from ...runtime.triton_gates import apply_gate, compute_gate_coefficients, get_moments_offset, unshuffle_channel
from ...runtime.triton_launcher import LaunchContext, TritonKernel
from ...runtime.triton_tiles import load_as_fp32, store_cast
from .signature import Options

_CHUNK_SIZE, _NUM_WARPS = 4096, 4


@TritonKernel
def triton_shuffle_attention_moments_fwd_kernel(
    x: tl.tensor, moments: tl.tensor,
    pixel_count: tl.int32,
    CHANNELS: tl.constexpr, HALF_GROUP_SIZE: tl.constexpr, CHUNK_SIZE: tl.constexpr,
) -> None:  # fmt: skip
    chunk_count = tl.cdiv(pixel_count, CHUNK_SIZE)
    plane, chunk = (tl.program_id(0) // chunk_count).to(tl.int64), tl.program_id(0) % chunk_count
    x += plane * pixel_count + chunk * CHUNK_SIZE
    remaining = pixel_count - chunk * CHUNK_SIZE
    mask, count = tl.arange(0, CHUNK_SIZE) < remaining, tl.minimum(remaining, CHUNK_SIZE)
    pivot = tl.load(x).to(tl.float32)  # summing deviations from it keeps a constant chunk exact
    deviations = tl.where(mask, load_as_fp32(x + tl.arange(0, CHUNK_SIZE), mask) - pivot, 0.0)
    shift = tl.sum(deviations) / count
    offset, is_spatial = get_moments_offset(plane % CHANNELS, CHANNELS, HALF_GROUP_SIZE)
    pointer = moments + (plane // CHANNELS * chunk_count + chunk) * (3 * CHANNELS // 2) + offset
    tl.store(pointer, pivot + shift)
    if is_spatial:
        centered = tl.where(mask, deviations - shift, 0.0)
        tl.store(pointer + CHANNELS // 2, tl.sum(centered * centered) / count)


@TritonKernel
def triton_shuffle_attention_gates_fwd_kernel(
    moments: tl.tensor,
    channel_weight: tl.tensor, channel_bias: tl.tensor,
    spatial_weight: tl.tensor, spatial_bias: tl.tensor,
    norm_weight: tl.tensor, norm_bias: tl.tensor,
    gates: tl.tensor,
    value_count: tl.int32, chunk_size: tl.int32,
    CHANNELS: tl.constexpr, HALF_GROUP_SIZE: tl.constexpr,
) -> None:  # fmt: skip
    image, c = (tl.program_id(0) // CHANNELS).to(tl.int64), tl.program_id(0) % CHANNELS
    CHUNK_STRIDE: tl.constexpr = 3 * CHANNELS // 2
    moments += image * tl.cdiv(value_count, chunk_size) * CHUNK_STRIDE
    parameters = channel_weight, channel_bias, spatial_weight, spatial_bias, norm_weight, norm_bias
    mean, slope, intercept, _, _ = compute_gate_coefficients(
        moments, CHUNK_STRIDE, value_count, chunk_size, parameters, c, CHANNELS, HALF_GROUP_SIZE
    )
    gates += image * 3 * CHANNELS + c
    tl.store(gates, mean)
    tl.store(gates + CHANNELS, slope)
    tl.store(gates + 2 * CHANNELS, intercept)


@TritonKernel
def triton_shuffle_attention_fwd_kernel(
    x: tl.tensor, gates: tl.tensor, out: tl.tensor,
    pixel_count: tl.int32,
    CHANNELS: tl.constexpr, CHUNK_SIZE: tl.constexpr,
) -> None:  # fmt: skip
    chunk_count = tl.cdiv(pixel_count, CHUNK_SIZE)
    plane = (tl.program_id(0) // chunk_count).to(tl.int64)
    p = tl.program_id(0) % chunk_count * CHUNK_SIZE + tl.arange(0, CHUNK_SIZE)
    image, c = plane // CHANNELS, unshuffle_channel(plane % CHANNELS, CHANNELS)
    values = load_as_fp32(x + (image * CHANNELS + c) * pixel_count + p, p < pixel_count)
    pointers = out + plane * pixel_count + p
    store_cast(pointers, apply_gate(values, gates, image, c, c < CHANNELS, CHANNELS), p < pixel_count)


def compute_gates(
    context: LaunchContext,
    moments: Tensor,
    tensors: NamedTensors,
    *,
    prefix: str,
    value_count: int,
    chunk_size: int,
) -> Tensor:
    """Return each channel's mean, slope and intercept, with shape (N, 3, C), from the parameters under `prefix`."""
    batch_size, _, _, half_channel_count = moments.shape
    channel_count, channel_weight = 2 * half_channel_count, tensors[prefix + "channel_weight"]
    gates = moments.new_empty((batch_size, 3, channel_count))
    triton_shuffle_attention_gates_fwd_kernel(
        context, batch_size * channel_count, _NUM_WARPS,
        moments=moments, channel_weight=channel_weight, channel_bias=tensors[prefix + "channel_bias"],
        spatial_weight=tensors[prefix + "spatial_weight"], spatial_bias=tensors[prefix + "spatial_bias"],
        norm_weight=tensors[prefix + "norm.weight"], norm_bias=tensors[prefix + "norm.bias"],
        gates=gates, value_count=value_count, chunk_size=chunk_size,
        CHANNELS=channel_count, HALF_GROUP_SIZE=channel_weight.shape[0],
    )  # fmt: skip
    return gates


def launch(context: LaunchContext, tensors: NamedTensors, options: Options, out: Tensor) -> None:
    x = tensors["x"]
    batch_size, channel_count, height, width = x.shape
    pixel_count = height * width
    chunk_count = -(-pixel_count // _CHUNK_SIZE)
    grid_size = batch_size * channel_count * chunk_count
    moments = x.new_empty((batch_size, chunk_count, 3, channel_count // 2), dtype=torch.float32)
    triton_shuffle_attention_moments_fwd_kernel(
        context, grid_size, _NUM_WARPS, x=x, moments=moments, pixel_count=pixel_count,
        CHANNELS=channel_count, HALF_GROUP_SIZE=channel_count // (2 * options.groups), CHUNK_SIZE=_CHUNK_SIZE,
    )  # fmt: skip
    gates = compute_gates(context, moments, tensors, prefix="", value_count=pixel_count, chunk_size=_CHUNK_SIZE)
    triton_shuffle_attention_fwd_kernel(
        context, grid_size, _NUM_WARPS, x=x, gates=gates, out=out, pixel_count=pixel_count,
        CHANNELS=channel_count, CHUNK_SIZE=_CHUNK_SIZE,
    )  # fmt: skip

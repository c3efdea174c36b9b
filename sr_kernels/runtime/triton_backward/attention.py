"""Shuffle attention and its statistics, forward and backward.

The statistics have one workspace channel per image row, with the layout of a row of hfem_statistics. A gate is
sigmoid(z), and h is the gradient of z.
"""

import triton
import triton.language as tl

from ...autodiff.ir import FLOATS_PER_CACHE_LINE, Instruction, WorkspaceView
from ..triton_gates import compute_gate_coefficients, get_moments_offset, unshuffle_channel
from ..triton_launcher import TritonKernel
from ..triton_tiles import pad_to_block
from .common import (
    LINE_SIZE,
    Arguments,
    Launch,
    accumulate_into,
    advance_lines,
    bind_launch,
    store_with_epilogue,
)


@triton.jit
def _compute_row_mean(
    rows: tl.tensor, pivot: tl.tensor, channel_mask: tl.tensor, width: tl.tensor,
    IS_SQUARED: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return each channel's mean of (row - pivot), or with IS_SQUARED of its square."""
    sums, first_column = tl.zeros((rows.shape[0], BLOCK_PIXELS), tl.float32), 0
    while first_column < width:
        x = first_column + tl.arange(0, BLOCK_PIXELS)[None, :]
        first_column += BLOCK_PIXELS
        deviations = tl.where(x < width, tl.load(rows + x, channel_mask & (x < width), 0.0) - pivot, 0.0)
        sums += deviations * deviations if IS_SQUARED else deviations
    return tl.sum(sums, 1)[:, None] / width


@TritonKernel
def triton_moments_bwd_kernel(
    workspace: tl.tensor, parameters: tl.tensor, partials: tl.tensor,
    features: tl.int32, statistics: tl.int32, out: tl.int32, operand0: tl.int32, operand1: tl.int32, operand2: tl.int32,
    image_stride: tl.int32, height: tl.int32, width: tl.int32, channel_stride: tl.int32, statistics_stride: tl.int32,
    CHANNELS: tl.constexpr, HALF_GROUP_SIZE: tl.constexpr, IS_BACKWARD: tl.constexpr, EPILOGUE: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    """A program processes one image row. It writes `statistics`, or with IS_BACKWARD reads their gradient there."""
    workspace, y = advance_lines(workspace, tl.program_id(0) // height, image_stride), tl.program_id(0) % height
    c = tl.arange(0, BLOCK_CHANNELS)[:, None]
    row_pointers, channel_mask = advance_lines(workspace, c, channel_stride) + y * width, c < CHANNELS
    rows = advance_lines(row_pointers, features)
    pivot = tl.load(rows, channel_mask, 0.0)
    mean = pivot + _compute_row_mean(rows, pivot, channel_mask, width, False, BLOCK_PIXELS)
    offset, is_spatial = get_moments_offset(c, CHANNELS, HALF_GROUP_SIZE)
    moments = advance_lines(advance_lines(workspace, statistics), y, statistics_stride) + offset
    if IS_BACKWARD:
        intercept = tl.load(moments, channel_mask, 0.0) / width
        slope, first_column = 2 * tl.load(moments + CHANNELS // 2, channel_mask & is_spatial, 0.0) / width, 0
        while first_column < width:
            x = first_column + tl.arange(0, BLOCK_PIXELS)[None, :]
            first_column += BLOCK_PIXELS
            mask = channel_mask & (x < width)
            grad_input = (tl.load(rows + x, mask, 0.0) - mean) * slope + intercept
            store_with_epilogue(grad_input, row_pointers + x, mask, (out, operand0, operand1, operand2), EPILOGUE)
    else:
        tl.store(moments, mean, channel_mask)
        variance = _compute_row_mean(rows, mean, channel_mask, width, True, BLOCK_PIXELS)
        tl.store(moments + CHANNELS // 2, variance, channel_mask & is_spatial)


@triton.jit
def _split_parameters(base: tl.tensor, LENGTH: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Return a pointer to each of ATTENTION_PARAMETERS."""
    return base, base + LENGTH, base + 2 * LENGTH, base + 3 * LENGTH, base + 4 * LENGTH, base + 5 * LENGTH


@TritonKernel
def triton_shuffle_attention_bwd_kernel(
    workspace: tl.tensor, parameters: tl.tensor, partials: tl.tensor,
    source: tl.int32, saved: tl.int32, statistics: tl.int32,
    out: tl.int32, operand0: tl.int32, operand1: tl.int32, operand2: tl.int32,
    image_stride: tl.int32, area: tl.int32, channel_stride: tl.int32,
    image_height: tl.int32, statistics_stride: tl.int32,
    parameter_offset: tl.int32, split_count: tl.int32, used_split_count: tl.int32, partials_stride: tl.int32,
    CHANNELS: tl.constexpr, HALF_GROUP_SIZE: tl.constexpr, IS_BACKWARD: tl.constexpr, EPILOGUE: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    """A program processes one split of one channel. Backward, it stores two sums at the end of the split's partials."""
    program = tl.program_id(0)
    out_channel, split = program % CHANNELS, program // CHANNELS % used_split_count
    image = program // (CHANNELS * used_split_count)
    workspace, c = advance_lines(workspace, image, image_stride), unshuffle_channel(out_channel, CHANNELS)
    offsets = out, operand0, operand1, operand2
    moments = advance_lines(workspace, statistics)
    weights = _split_parameters(parameters + parameter_offset, HALF_GROUP_SIZE)
    mean, slope, intercept, _, _ = compute_gate_coefficients(
        moments, statistics_stride * LINE_SIZE, image_height, 1, weights, c, CHANNELS, HALF_GROUP_SIZE
    )
    sums, centered_sums = tl.zeros((BLOCK_PIXELS,), tl.float32), tl.zeros((BLOCK_PIXELS,), tl.float32)
    tile_index = split
    while tile_index * BLOCK_PIXELS < area:
        p = tile_index * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
        tile_index += used_split_count
        in_pointers = advance_lines(workspace, c, channel_stride) + p
        out_pointers, mask = advance_lines(workspace, out_channel, channel_stride) + p, p < channel_stride * LINE_SIZE
        x = tl.load(advance_lines(in_pointers, saved if IS_BACKWARD else source), mask, 0.0)
        gate = tl.sigmoid((x - mean) * slope + intercept)
        if IS_BACKWARD:
            g = tl.load(advance_lines(out_pointers, source), mask, 0.0)
            h = g * x * gate * (1 - gate)
            sums += tl.where(p < area, h, 0.0)
            centered_sums += tl.where(p < area, h * (x - mean), 0.0)
            store_with_epilogue(g * gate + h * slope, in_pointers, mask, offsets, EPILOGUE)
        else:
            store_with_epilogue(x * gate, out_pointers, mask, offsets, EPILOGUE)
    if IS_BACKWARD:
        row_end = partials + (image * split_count + split + 1).to(tl.int64) * partials_stride
        tl.store(row_end - 2 * CHANNELS + c, tl.sum(sums))
        tl.store(row_end - CHANNELS + c, tl.sum(centered_sums))


@TritonKernel
def triton_shuffle_attention_gates_bwd_kernel(
    workspace: tl.tensor, parameters: tl.tensor, partials: tl.tensor,
    statistics: tl.int32, statistics_out: tl.int32, image_stride: tl.int32,
    image_height: tl.int32, statistics_stride: tl.int32,
    parameter_offset: tl.int32, split_count: tl.int32, used_split_count: tl.int32, partials_stride: tl.int32,
    CHANNELS: tl.constexpr, HALF_GROUP_SIZE: tl.constexpr,
) -> None:  # fmt: skip
    """Compute the gradients of the parameters and the statistics from the two sums, for one channel of every group."""
    GROUP_SIZE: tl.constexpr = 2 * HALF_GROUP_SIZE
    image, group_channel = tl.program_id(0) // GROUP_SIZE, tl.program_id(0) % GROUP_SIZE
    workspace = advance_lines(workspace, image, image_stride)
    partials += (image * split_count).to(tl.int64) * partials_stride
    i, moments = group_channel % HALF_GROUP_SIZE, advance_lines(workspace, statistics)
    weights, k = _split_parameters(parameters + parameter_offset, HALF_GROUP_SIZE), tl.arange(0, 128)
    channel_weight, _channel_bias, spatial_weight, _spatial_bias, norm_weight, norm_bias = weights
    row_stride, h_sum, weighted_sum = statistics_stride * LINE_SIZE, 0.0, 0.0
    for group in range(CHANNELS // GROUP_SIZE):
        c = group * 2 * HALF_GROUP_SIZE + group_channel
        mean, slope, _, rounding_error, rstd = compute_gate_coefficients(
            moments, row_stride, image_height, 1, weights, c, CHANNELS, HALF_GROUP_SIZE
        )
        row_ends = partials + (k + 1).to(tl.int64) * partials_stride + c
        h = tl.sum(tl.load(row_ends - 2 * CHANNELS, k < used_split_count, 0.0))
        h_normalized = (tl.sum(tl.load(row_ends - CHANNELS, k < used_split_count, 0.0)) + rounding_error * h) * rstd
        offset, is_spatial = get_moments_offset(c, CHANNELS, HALF_GROUP_SIZE)
        h_sum += h
        weighted_sum += tl.where(is_spatial, h_normalized, h * mean)
        grad_mean = h * tl.where(is_spatial, -slope, tl.load(channel_weight + i)) / image_height
        grad_variance, first_row = -0.5 * slope * rstd * h_normalized / image_height, 0
        while first_row < image_height:
            y = first_row + k
            first_row += 128
            pointers, row_mask = advance_lines(workspace, y, statistics_stride) + offset, y < image_height
            deviation = tl.load(advance_lines(pointers, statistics), row_mask, 0.0) - mean + rounding_error
            tl.store(advance_lines(pointers, statistics_out), grad_mean + 2 * grad_variance * deviation, row_mask)
            if is_spatial:
                tl.store(advance_lines(pointers, statistics_out) + CHANNELS // 2, grad_variance, row_mask)
    (
        grad_channel_weight, grad_channel_bias, grad_spatial_weight, grad_spatial_bias, grad_norm_weight, grad_norm_bias
    ) = _split_parameters(partials + parameter_offset + i, HALF_GROUP_SIZE)  # fmt: skip
    if group_channel < HALF_GROUP_SIZE:
        accumulate_into(grad_channel_weight, weighted_sum)
        accumulate_into(grad_channel_bias, h_sum)
    else:
        accumulate_into(grad_spatial_weight, tl.load(norm_weight + i) * weighted_sum + tl.load(norm_bias + i) * h_sum)
        accumulate_into(grad_spatial_bias, h_sum)
        accumulate_into(grad_norm_weight, tl.load(spatial_weight + i) * weighted_sum)
        accumulate_into(grad_norm_bias, tl.load(spatial_weight + i) * h_sum)


def _describe_layout(features: WorkspaceView | None, statistics: WorkspaceView | None, groups: int) -> Arguments:
    assert features is not None
    assert statistics is not None
    return {
        "features": features.offset // FLOATS_PER_CACHE_LINE,
        "height": features.height,
        "width": features.width,
        "channel_stride": features.channel_stride // FLOATS_PER_CACHE_LINE,
        "statistics": statistics.offset // FLOATS_PER_CACHE_LINE,
        "image_height": statistics.channels,
        "statistics_stride": statistics.channel_stride // FLOATS_PER_CACHE_LINE,
        "CHANNELS": features.channels,
        "HALF_GROUP_SIZE": features.channels // (2 * groups),
    }


def plan_moments(instruction: Instruction[WorkspaceView], arguments: Arguments) -> list[Launch]:
    if instruction.is_backward:
        arguments |= _describe_layout(instruction.saved, instruction.source, instruction.options[0])
    else:
        arguments |= _describe_layout(instruction.source, instruction.out, instruction.options[0])
    block_channels = pad_to_block(arguments["CHANNELS"])
    arguments |= {"BLOCK_CHANNELS": block_channels, "BLOCK_PIXELS": max(4, 1024 // block_channels)}
    return [bind_launch(triton_moments_bwd_kernel, arguments["batch_size"] * arguments["height"], arguments)]


def plan_attention(instruction: Instruction[WorkspaceView], arguments: Arguments) -> list[Launch]:
    arguments |= _describe_layout(instruction.source, instruction.statistics, instruction.options[0])
    arguments |= {"used_split_count": triton.cdiv(arguments["split_count"], 8), "BLOCK_PIXELS": 512}
    grid_size = arguments["batch_size"] * arguments["used_split_count"] * arguments["CHANNELS"]
    launches = [bind_launch(triton_shuffle_attention_bwd_kernel, grid_size, arguments)]
    if instruction.is_backward:
        grid_size = arguments["batch_size"] * 2 * arguments["HALF_GROUP_SIZE"]
        launches.append(bind_launch(triton_shuffle_attention_gates_bwd_kernel, grid_size, arguments))
    return launches

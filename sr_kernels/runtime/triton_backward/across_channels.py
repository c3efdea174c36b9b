"""The 1x1 convolution and the layer norm, forward and backward.

A convolution's input and parameter gradients share a launch. The first `weight_program_count` programs compute the
parameter gradients, which take longest.
"""

import triton
import triton.language as tl

from ...autodiff.ir import Instruction, WorkspaceView
from ..triton_launcher import TritonKernel
from ..triton_tiles import LAYER_NORM_EPS, dot_accumulate, pad_to_block
from .common import (
    Arguments,
    Launch,
    accumulate_into,
    advance_lines,
    bind_launch,
    count_tiles,
    get_padded_mask,
    store_with_epilogue,
    unravel_tile_index,
)


@triton.jit
def _accumulate_parameter_gradients(
    workspace: tl.tensor, gradients: tl.tensor, block_index: tl.tensor, split: tl.tensor, split_count: tl.tensor,
    source: tl.tensor, saved: tl.tensor, area: tl.tensor, channel_stride: tl.tensor,
    OUT_CHANNELS: tl.constexpr, IN_CHANNELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """Accumulate one square block of the weight gradient over one split of the pixels."""
    block_columns = tl.cdiv(IN_CHANNELS, BLOCK_CHANNELS)
    o = block_index // block_columns * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[:, None]
    i = block_index % block_columns * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    weight_sums = tl.zeros((BLOCK_CHANNELS, BLOCK_CHANNELS), tl.float32)
    bias_sums = tl.zeros((BLOCK_CHANNELS, 32), tl.float32)
    tile_index = split
    while tile_index * 32 < area:
        p = tile_index * 32 + tl.arange(0, 32)
        tile_index += split_count
        g_pointers = advance_lines(advance_lines(workspace, source), o, channel_stride) + p[None, :]
        g = tl.load(g_pointers, get_padded_mask(o, OUT_CHANNELS, p[None, :], channel_stride), 0.0)
        x_pointers = advance_lines(advance_lines(workspace, saved), i, channel_stride) + p[:, None]
        x = tl.load(x_pointers, get_padded_mask(i, IN_CHANNELS, p[:, None], channel_stride), 0.0)
        g, x = tl.where(p[None, :] < area, g, 0.0), tl.where(p[:, None] < area, x, 0.0)
        weight_sums = dot_accumulate(g, x, weight_sums, tl.float32, PRECISION)
        bias_sums += g
    accumulate_into(gradients + o * IN_CHANNELS + i, weight_sums, (o < OUT_CHANNELS) & (i < IN_CHANNELS))
    if block_index % block_columns == 0:
        accumulate_into(gradients + OUT_CHANNELS * IN_CHANNELS + o, tl.sum(bias_sums, 1)[:, None], o < OUT_CHANNELS)


@TritonKernel
def triton_pointwise_bwd_kernel(
    workspace: tl.tensor, parameters: tl.tensor, partials: tl.tensor,
    source: tl.int32, saved: tl.int32, out: tl.int32, operand0: tl.int32, operand1: tl.int32, operand2: tl.int32,
    image_stride: tl.int32, area: tl.int32, channel_stride: tl.int32,
    parameter_offset: tl.int32, weight_program_count: tl.int32, split_count: tl.int32, partials_stride: tl.int32,
    SOURCE_CHANNELS: tl.constexpr, CHANNELS: tl.constexpr,
    IS_BACKWARD: tl.constexpr, HAS_WEIGHT_GRAD: tl.constexpr, EPILOGUE: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr, BLOCK_PIXELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """Map SOURCE_CHANNELS to CHANNELS. With IS_BACKWARD, the weight is transposed and there is no bias."""
    program = tl.program_id(0)
    if program >= weight_program_count:
        image, c, p = unravel_tile_index(program - weight_program_count, CHANNELS, area, BLOCK_CHANNELS, BLOCK_PIXELS)
        base, y = advance_lines(workspace, image, image_stride), tl.zeros((BLOCK_CHANNELS, BLOCK_PIXELS), tl.float32)
        for first_k in range(0, SOURCE_CHANNELS, 16):
            k = first_k + tl.arange(0, 16)
            offsets = k[None, :] * CHANNELS + c if IS_BACKWARD else c * SOURCE_CHANNELS + k[None, :]
            weight_pointers = parameters + parameter_offset + offsets
            weights = tl.load(weight_pointers, (c < CHANNELS) & (k[None, :] < SOURCE_CHANNELS), 0.0)
            x_pointers = advance_lines(advance_lines(base, source), k[:, None], channel_stride) + p
            x = tl.load(x_pointers, get_padded_mask(k[:, None], SOURCE_CHANNELS, p, channel_stride), 0.0)
            y = dot_accumulate(weights, x, y, tl.float32, PRECISION)
        if not IS_BACKWARD:
            y += tl.load(parameters + parameter_offset + SOURCE_CHANNELS * CHANNELS + c, c < CHANNELS, 0.0)
        pointers, mask = advance_lines(base, c, channel_stride) + p, get_padded_mask(c, CHANNELS, p, channel_stride)
        store_with_epilogue(y, pointers, mask, (out, operand0, operand1, operand2), EPILOGUE)
    elif HAS_WEIGHT_GRAD:
        block_count = tl.cdiv(SOURCE_CHANNELS, BLOCK_CHANNELS) * tl.cdiv(CHANNELS, BLOCK_CHANNELS)
        partials_row = program // block_count
        gradients = partials + partials_row.to(tl.int64) * partials_stride + parameter_offset
        _accumulate_parameter_gradients(
            advance_lines(workspace, partials_row // split_count, image_stride), gradients,
            program % block_count, partials_row % split_count, split_count,
            source, saved, area, channel_stride, SOURCE_CHANNELS, CHANNELS, BLOCK_CHANNELS, PRECISION,
        )  # fmt: skip


@TritonKernel
def triton_layer_norm_bwd_kernel(
    workspace: tl.tensor, parameters: tl.tensor, partials: tl.tensor,
    source: tl.int32, saved: tl.int32, out: tl.int32, operand0: tl.int32, operand1: tl.int32, operand2: tl.int32,
    image_stride: tl.int32, channel_count: tl.int32, area: tl.int32, channel_stride: tl.int32,
    parameter_offset: tl.int32, split_count: tl.int32, partials_stride: tl.int32,
    IS_BACKWARD: tl.constexpr, EPILOGUE: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    """With n the normalized input and h = grad_output * weight, grad_input = rstd * (h - mean(h) - n * mean(h * n))."""
    partials_row, c = tl.program_id(0), tl.arange(0, BLOCK_CHANNELS)[:, None]
    planes = advance_lines(advance_lines(workspace, partials_row // split_count, image_stride), c, channel_stride)
    channel_mask, inverse_count = c < channel_count, 1.0 / channel_count
    weight = tl.load(parameters + parameter_offset + c, channel_mask, 0.0)
    weight_sums = tl.zeros((BLOCK_CHANNELS, BLOCK_PIXELS), tl.float32)
    bias_sums = tl.zeros((BLOCK_CHANNELS, BLOCK_PIXELS), tl.float32)
    tile_index = partials_row % split_count
    while tile_index * BLOCK_PIXELS < area:
        p = tile_index * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[None, :]
        tile_index += split_count
        pointers, mask = planes + p, get_padded_mask(c, channel_count, p, channel_stride)
        x = tl.load(advance_lines(pointers, saved if IS_BACKWARD else source), mask, 0.0)
        centered = tl.where(channel_mask, x - tl.sum(x, 0)[None, :] * inverse_count, 0.0)
        rstd = tl.rsqrt(tl.sum(centered * centered, 0)[None, :] * inverse_count + LAYER_NORM_EPS)
        n = centered * rstd
        if IS_BACKWARD:
            g = tl.load(advance_lines(pointers, source), mask, 0.0)
            weight_sums += tl.where(p < area, g * n, 0.0)
            bias_sums += tl.where(p < area, g, 0.0)
            h = g * weight
            y = rstd * (h - (tl.sum(h, 0)[None, :] + n * tl.sum(h * n, 0)[None, :]) * inverse_count)
        else:
            y = n * weight + tl.load(parameters + parameter_offset + channel_count + c, channel_mask, 0.0)
        store_with_epilogue(y, pointers, mask, (out, operand0, operand1, operand2), EPILOGUE)
    if IS_BACKWARD:
        gradients = partials + partials_row.to(tl.int64) * partials_stride + parameter_offset + c
        accumulate_into(gradients, tl.sum(weight_sums, 1)[:, None], channel_mask)
        accumulate_into(gradients + channel_count, tl.sum(bias_sums, 1)[:, None], channel_mask)


def plan_pointwise(instruction: Instruction[WorkspaceView], arguments: Arguments) -> list[Launch]:
    assert instruction.source is not None
    source_channels, channel_count = instruction.source.channels, arguments["channel_count"]
    block_channels = min(64, pad_to_block(channel_count))
    block_count = triton.cdiv(source_channels, block_channels) * triton.cdiv(channel_count, block_channels)
    programs_per_image = arguments["split_count"] * block_count if instruction.computes_weight_grad else 0
    arguments |= {
        "weight_program_count": arguments["batch_size"] * programs_per_image,
        "SOURCE_CHANNELS": source_channels,
        "CHANNELS": channel_count,
        "BLOCK_CHANNELS": block_channels,
        "BLOCK_PIXELS": 64,
    }
    grid_size = arguments["weight_program_count"] + (count_tiles(arguments) if instruction.out else 0)
    return [bind_launch(triton_pointwise_bwd_kernel, grid_size, arguments)]


def plan_layer_norm(instruction: Instruction[WorkspaceView], arguments: Arguments) -> list[Launch]:
    block_channels = pad_to_block(arguments["channel_count"])
    arguments |= {"BLOCK_CHANNELS": block_channels, "BLOCK_PIXELS": max(4, 1024 // block_channels)}
    if not instruction.is_backward:  # without a reduction over pixels, each tile gets its own program
        arguments["split_count"] = triton.cdiv(arguments["area"], arguments["BLOCK_PIXELS"])
    return [bind_launch(triton_layer_norm_bwd_kernel, arguments["batch_size"] * arguments["split_count"], arguments)]

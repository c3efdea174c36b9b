"""A depthwise convolution, or its input and parameter gradients in one launch. Every tap is loaded through the cache.

The first `weight_program_count` programs compute the parameter gradients. Their tile is taps by pixels, so it is
reduced only once, at the end.
"""

import triton
import triton.language as tl

from ...autodiff.ir import Instruction, WorkspaceView
from ..triton_launcher import TritonKernel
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
def _load_shifted(
    planes: tl.tensor, p: tl.tensor, dy: tl.tensor, dx: tl.tensor, area: tl.tensor, width: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    tap, column = p + dy * width + dx, p % width + dx
    return tl.load(planes + tap, mask & ((tap >= 0) & (tap < area) & (column >= 0) & (column < width)), 0.0)


@triton.jit
def _accumulate_parameter_gradients(
    grad_output: tl.tensor, saved: tl.tensor, grad_weight: tl.tensor, grad_bias: tl.tensor,
    split: tl.tensor, split_count: tl.tensor, area: tl.tensor, width: tl.tensor,
    KERNEL_HEIGHT: tl.constexpr, KERNEL_WIDTH: tl.constexpr, DILATION: tl.constexpr, BLOCK_TAPS: tl.constexpr,
) -> None:  # fmt: skip
    """Accumulate one channel's gradients over one split of the pixels."""
    BLOCK_PIXELS: tl.constexpr = 1024 // BLOCK_TAPS
    TAP_COUNT: tl.constexpr = KERNEL_HEIGHT * KERNEL_WIDTH
    for first_tap in range(0, TAP_COUNT, BLOCK_TAPS):
        k = first_tap + tl.arange(0, BLOCK_TAPS)[:, None]
        dy, dx = (k // KERNEL_WIDTH - KERNEL_HEIGHT // 2) * DILATION, (k % KERNEL_WIDTH - KERNEL_WIDTH // 2) * DILATION
        weight_sums = tl.zeros((BLOCK_TAPS, BLOCK_PIXELS), tl.float32)
        bias_sums = tl.zeros((1, BLOCK_PIXELS), tl.float32)
        tile_index = split
        while tile_index * BLOCK_PIXELS < area:
            p = tile_index * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[None, :]
            tile_index += split_count
            g = tl.load(grad_output + p, p < area, 0.0)
            weight_sums += g * _load_shifted(saved, p, dy, dx, area, width, (k < TAP_COUNT) & (p < area))
            bias_sums += g
        accumulate_into(grad_weight + k, tl.sum(weight_sums, 1)[:, None], k < TAP_COUNT)
        if first_tap == 0:
            accumulate_into(grad_bias, tl.sum(bias_sums))


@TritonKernel
def triton_depthwise_bwd_kernel(
    workspace: tl.tensor, parameters: tl.tensor, partials: tl.tensor,
    source: tl.int32, saved: tl.int32, out: tl.int32, operand0: tl.int32, operand1: tl.int32, operand2: tl.int32,
    image_stride: tl.int32, channel_count: tl.int32, area: tl.int32, channel_stride: tl.int32, width: tl.int32,
    parameter_offset: tl.int32, weight_program_count: tl.int32,
    split_count: tl.int32, used_split_count: tl.int32, partials_stride: tl.int32,
    KERNEL_HEIGHT: tl.constexpr, KERNEL_WIDTH: tl.constexpr, DILATION: tl.constexpr,
    IS_BACKWARD: tl.constexpr, HAS_WEIGHT_GRAD: tl.constexpr, EPILOGUE: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_TAPS: tl.constexpr,
) -> None:  # fmt: skip
    program, bias_offset = tl.program_id(0), parameter_offset + channel_count * KERNEL_HEIGHT * KERNEL_WIDTH
    if program >= weight_program_count:
        STEP: tl.constexpr = -DILATION if IS_BACKWARD else DILATION
        tile_index = program - weight_program_count
        image, c, p = unravel_tile_index(tile_index, channel_count, area, BLOCK_CHANNELS, BLOCK_PIXELS)
        planes = advance_lines(advance_lines(workspace, image, image_stride), c, channel_stride)
        y = tl.zeros((BLOCK_CHANNELS, BLOCK_PIXELS), tl.float32)
        if not IS_BACKWARD:
            y += tl.load(parameters + bias_offset + c, c < channel_count, 0.0)
        for ky in range(KERNEL_HEIGHT):
            for kx in tl.static_range(KERNEL_WIDTH):
                dy, dx = (ky - KERNEL_HEIGHT // 2) * STEP, (kx - KERNEL_WIDTH // 2) * STEP
                pointers = parameters + parameter_offset + (c * KERNEL_HEIGHT + ky) * KERNEL_WIDTH + kx
                weight = tl.load(pointers, c < channel_count, 0.0)
                y += weight * _load_shifted(advance_lines(planes, source), p, dy, dx, area, width, c < channel_count)
        mask = get_padded_mask(c, channel_count, p, channel_stride)
        store_with_epilogue(y, planes + p, mask, (out, operand0, operand1, operand2), EPILOGUE)
    elif HAS_WEIGHT_GRAD:
        channel, split = program % channel_count, program // channel_count % used_split_count
        image_index = program // (channel_count * used_split_count)
        plane = advance_lines(advance_lines(workspace, image_index, image_stride), channel, channel_stride)
        gradients = partials + (image_index * split_count + split).to(tl.int64) * partials_stride
        _accumulate_parameter_gradients(
            advance_lines(plane, source), advance_lines(plane, saved),
            gradients + parameter_offset + channel * KERNEL_HEIGHT * KERNEL_WIDTH, gradients + bias_offset + channel,
            split, used_split_count, area, width, KERNEL_HEIGHT, KERNEL_WIDTH, DILATION, BLOCK_TAPS,
        )  # fmt: skip


def plan_depthwise(instruction: Instruction[WorkspaceView], arguments: Arguments) -> list[Launch]:
    kernel_height, kernel_width, dilation = instruction.options
    used_split_count = triton.cdiv(arguments["split_count"], 8)  # fewer, because each channel has its own programs
    programs_per_image = used_split_count * arguments["channel_count"] if instruction.computes_weight_grad else 0
    arguments |= {
        "weight_program_count": arguments["batch_size"] * programs_per_image,
        "used_split_count": used_split_count,
        "KERNEL_HEIGHT": kernel_height,
        "KERNEL_WIDTH": kernel_width,
        "DILATION": dilation,
        "BLOCK_CHANNELS": 4,
        "BLOCK_PIXELS": 128,
        "BLOCK_TAPS": min(16, triton.next_power_of_2(kernel_height * kernel_width)),
    }
    grid_size = arguments["weight_program_count"] + (count_tiles(arguments) if instruction.out else 0)
    return [bind_launch(triton_depthwise_bwd_kernel, grid_size, arguments)]

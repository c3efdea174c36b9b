"""The instructions without parameters: COPY, BROADCAST and REDUCE_SUM."""

import triton.language as tl

from ...autodiff.ir import Instruction, WorkspaceView
from ..triton_launcher import TritonKernel
from .common import (
    Arguments,
    Launch,
    advance_lines,
    bind_launch,
    count_tiles,
    get_padded_mask,
    store_with_epilogue,
    unravel_tile_index,
)

_TILE_SHAPE = {"BLOCK_CHANNELS": 8, "BLOCK_PIXELS": 128}


@TritonKernel
def triton_elementwise_bwd_kernel(
    workspace: tl.tensor, parameters: tl.tensor, partials: tl.tensor,
    source: tl.int32, out: tl.int32, operand0: tl.int32, operand1: tl.int32, operand2: tl.int32,
    image_stride: tl.int32, channel_count: tl.int32, area: tl.int32, channel_stride: tl.int32,
    EPILOGUE: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    image, c, p = unravel_tile_index(tl.program_id(0), channel_count, area, BLOCK_CHANNELS, BLOCK_PIXELS)
    pointers = advance_lines(advance_lines(workspace, image, image_stride), c, channel_stride) + p
    mask = get_padded_mask(c, channel_count, p, channel_stride)
    x = tl.load(advance_lines(pointers, source), mask, 0.0)
    store_with_epilogue(x, pointers, mask, (out, operand0, operand1, operand2), EPILOGUE)


@TritonKernel
def triton_broadcast_bwd_kernel(
    workspace: tl.tensor, parameters: tl.tensor, partials: tl.tensor,
    source: tl.int32, out: tl.int32, operand0: tl.int32, operand1: tl.int32, operand2: tl.int32,
    image_stride: tl.int32, channel_count: tl.int32, area: tl.int32, channel_stride: tl.int32, width: tl.int32,
    source_stride: tl.int32, row_step: tl.int32, column_step: tl.int32,
    EPILOGUE: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    """`row_step` and `column_step` are the source's strides in floats, and 0 along a broadcast dimension."""
    image, c, p = unravel_tile_index(tl.program_id(0), channel_count, area, BLOCK_CHANNELS, BLOCK_PIXELS)
    workspace = advance_lines(workspace, image, image_stride)
    planes = advance_lines(advance_lines(workspace, source), c, source_stride)
    x = tl.load(planes + (p // width * row_step + p % width * column_step), (c < channel_count) & (p < area), 0.0)
    pointers = advance_lines(workspace, c, channel_stride) + p
    mask = get_padded_mask(c, channel_count, p, channel_stride)
    store_with_epilogue(x, pointers, mask, (out, operand0, operand1, operand2), EPILOGUE)


@TritonKernel
def triton_reduce_sum_bwd_kernel(
    workspace: tl.tensor, parameters: tl.tensor, partials: tl.tensor,
    source: tl.int32, saved: tl.int32, out: tl.int32,
    image_stride: tl.int32, channel_count: tl.int32, area: tl.int32, channel_stride: tl.int32,
    source_stride: tl.int32, sum_step: tl.int32, term_step: tl.int32, term_count: tl.int32, divisor: tl.int32,
    HAS_FACTOR: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_TERMS: tl.constexpr,
) -> None:  # fmt: skip
    """Term k of output pixel p is the source's pixel p * sum_step + k * term_step."""
    image, c, p = unravel_tile_index(tl.program_id(0), channel_count, area, 1, BLOCK_PIXELS)
    workspace = advance_lines(workspace, image, image_stride)
    first_pointers = advance_lines(workspace, c, source_stride) + p * sum_step
    sums, first_term = tl.zeros((BLOCK_TERMS, BLOCK_PIXELS), tl.float32), 0
    while first_term < term_count:
        k = first_term + tl.arange(0, BLOCK_TERMS)[:, None]
        pointers, mask = first_pointers + k * term_step, (k < term_count) & (p < area)
        x = tl.load(advance_lines(pointers, source), mask, 0.0)
        sums += x * tl.load(advance_lines(pointers, saved), mask, 0.0) if HAS_FACTOR else x
        first_term += BLOCK_TERMS
    out_pointers = advance_lines(advance_lines(workspace, out), c, channel_stride) + p
    tl.store(out_pointers, tl.sum(sums, 0)[None, :] / divisor, p < area)


def plan_copy(instruction: Instruction[WorkspaceView], arguments: Arguments) -> list[Launch]:
    arguments |= _TILE_SHAPE
    return [bind_launch(triton_elementwise_bwd_kernel, count_tiles(arguments), arguments)]


def plan_inplace_epilogue(instruction: Instruction[WorkspaceView], arguments: Arguments) -> list[Launch]:
    """Apply the epilogue, if any, to an output that cuDNN has written."""
    return plan_copy(instruction, arguments | {"source": arguments["out"]}) if instruction.epilogue else []


def plan_broadcast(instruction: Instruction[WorkspaceView], arguments: Arguments) -> list[Launch]:
    source = instruction.source
    assert source is not None
    arguments |= _TILE_SHAPE | {"row_step": source.width * (source.height > 1), "column_step": int(source.width > 1)}
    return [bind_launch(triton_broadcast_bwd_kernel, count_tiles(arguments), arguments)]


def plan_reduce_sum(instruction: Instruction[WorkspaceView], arguments: Arguments) -> list[Launch]:
    source = instruction.source
    assert source is not None
    term_count = source.height * source.width // arguments["area"]
    sums_columns = arguments["width"] > 1 and arguments["height"] < source.height
    block_pixels = 1 if arguments["area"] == 1 else 32
    arguments |= {
        "sum_step": 1 if sums_columns else term_count,
        "term_step": source.width if sums_columns else 1,
        "term_count": term_count,
        "divisor": instruction.options[0],
        "HAS_FACTOR": instruction.saved is not None,
        "BLOCK_CHANNELS": 1,
        "BLOCK_PIXELS": block_pixels,
        "BLOCK_TERMS": 1024 // block_pixels,
    }
    return [bind_launch(triton_reduce_sum_bwd_kernel, count_tiles(arguments), arguments)]

"""What the kernels of a backward program share: their arguments, their tiles and the epilogue.

A tile is BLOCK_CHANNELS channels by BLOCK_PIXELS consecutive pixels of one image. Workspace offsets and strides are in
cache lines, so the compiler can prove that every channel is aligned for any image size. A tile may extend into the
padding after a channel's last pixel, which every sum excludes.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from ...autodiff.ir import (
    FLOATS_PER_CACHE_LINE,
    NULL_VIEW,
    OPERAND_FIELDS,
    Instruction,
    Program,
    WorkspaceView,
    pad_epilogue,
)
from ...autodiff.opcodes import ElementwiseOp
from ..triton_launcher import TritonKernel
from ..triton_tiles import LEAKY_RELU_NEGATIVE_SLOPE

NUM_WARPS = 4
LINE_SIZE = tl.constexpr(FLOATS_PER_CACHE_LINE)
Arguments = dict[str, Any]

_ADD = tl.constexpr(ElementwiseOp.ADD.value)
_MULTIPLY = tl.constexpr(ElementwiseOp.MULTIPLY.value)
_GELU = tl.constexpr(ElementwiseOp.GELU.value)
_LEAKY_RELU = tl.constexpr(ElementwiseOp.LEAKY_RELU.value)
_HARDSWISH = tl.constexpr(ElementwiseOp.HARDSWISH.value)
_SIGMOID = tl.constexpr(ElementwiseOp.SIGMOID.value)
_SQRT = tl.constexpr(ElementwiseOp.SQRT.value)


class Launch(NamedTuple):
    """A planned launch. The tensors of every kernel are the workspace, the parameters and the partial gradients."""

    kernel: TritonKernel
    grid_size: int
    scalars: tuple[Any, ...]


def collect_arguments(program: Program, instruction: Instruction[WorkspaceView]) -> Arguments:
    """Return the fields of `instruction` under the kernels' parameter names. Sizes are those of its output."""
    output, epilogue = instruction.out or instruction.saved or NULL_VIEW, pad_epilogue(instruction)
    in_floats = {name: (getattr(instruction, name) or NULL_VIEW).offset for name in OPERAND_FIELDS}
    in_floats |= {f"operand{i}": operand.offset for i, (_, operand) in enumerate(epilogue)}
    in_floats |= {
        "image_stride": program.workspace_size,
        "channel_stride": output.channel_stride,
        "source_stride": (instruction.source or NULL_VIEW).channel_stride,
    }
    return {name: count // FLOATS_PER_CACHE_LINE for name, count in in_floats.items()} | {
        "parameter_offset": instruction.parameter_offset,
        "channel_count": output.channels,
        "height": output.height,
        "width": output.width,
        "area": output.height * output.width,  # not "pixel_count", on which TritonKernel would specialize
        "IS_BACKWARD": instruction.is_backward,
        "HAS_WEIGHT_GRAD": instruction.computes_weight_grad,
        "EPILOGUE": sum(op << 4 * i for i, (op, _) in enumerate(epilogue)),
    }


def bind_launch(kernel: TritonKernel, grid_size: int, arguments: Arguments) -> Launch:
    return Launch(kernel, grid_size, tuple(arguments[name] for name in kernel.scalar_names))


def count_tiles(arguments: Arguments) -> int:
    channel_tile_count = triton.cdiv(arguments["channel_count"], arguments["BLOCK_CHANNELS"])
    return arguments["batch_size"] * channel_tile_count * triton.cdiv(arguments["area"], arguments["BLOCK_PIXELS"])


@triton.jit
def unravel_tile_index(
    index: tl.tensor, channel_count: tl.tensor, area: tl.tensor,
    BLOCK_CHANNELS: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """Return the image index, a column of channel indices and a row of pixel indices."""
    tile_columns, tile_rows = tl.cdiv(area, BLOCK_PIXELS), tl.cdiv(channel_count, BLOCK_CHANNELS)
    c = index // tile_columns % tile_rows * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[:, None]
    image = index // (tile_columns * tile_rows)
    return image, c, index % tile_columns * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[None, :]


@triton.jit
def advance_lines(pointer: tl.tensor, count: tl.tensor, stride: tl.tensor = 1) -> tl.tensor:
    """Return `pointer` advanced by count * stride cache lines."""
    return pointer + count.to(tl.int64) * stride * LINE_SIZE


@triton.jit
def get_padded_mask(c: tl.tensor, channel_count: tl.tensor, p: tl.tensor, channel_stride: tl.tensor) -> tl.tensor:
    """Return a mask that includes each channel's padding, and so allows vector loads."""
    return (c < channel_count) & (p < channel_stride * LINE_SIZE)


@triton.jit
def accumulate_into(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor = None) -> None:
    """Parameter gradients are accumulated because an op may apply one layer twice."""
    tl.store(pointers, tl.load(pointers, mask) + values, mask)


@triton.jit
def _apply_elementwise(x: tl.tensor, operand: tl.tensor, mask: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    if OP == _ADD:
        x += tl.load(operand, mask, 0.0)
    elif OP == _MULTIPLY:
        x *= tl.load(operand, mask, 0.0)
    elif OP:
        if OP == _GELU:
            cdf = 0.5 + 0.5 * tl.erf(x * 0.707106781187)
            x, derivative = x * cdf, cdf + x * 0.398942280401 * tl.exp(-0.5 * x * x)
        elif OP == _HARDSWISH:
            derivative = tl.where(x <= -3, 0.0, tl.where(x >= 3, 1.0, x / 3 + 0.5))
            x *= tl.minimum(tl.maximum(x + 3, 0.0), 6.0) / 6
        elif OP == _SIGMOID:
            x = tl.sigmoid(x)
            derivative = x * (1 - x)
        elif OP == _SQRT:
            x = tl.sqrt_rn(x)
            derivative = tl.where(x == 0, 0.0, 0.5 / x)
        else:  # LEAKY_RELU or RELU
            derivative = tl.where(x > 0, 1.0, LEAKY_RELU_NEGATIVE_SLOPE if OP == _LEAKY_RELU else 0.0)
            x *= derivative
        tl.store(operand, derivative, mask)
    return x


@triton.jit
def store_with_epilogue(
    x: tl.tensor, pointers: tl.tensor, mask: tl.tensor, offsets: tl.tuple, EPILOGUE: tl.constexpr
) -> None:
    """`pointers` address the tile in a value at offset 0. `offsets` are those of the output and the three operands."""
    for i in tl.static_range(3):
        x = _apply_elementwise(x, advance_lines(pointers, offsets[1 + i]), mask, EPILOGUE >> 4 * i & 15)
    tl.store(advance_lines(pointers, offsets[0]), x, mask)

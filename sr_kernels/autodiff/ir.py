"""The IR that the backends execute: a list of instructions on one image's float32 workspace.

An op's parameters are concatenated into one flat vector, in signature order, and their gradients into another.
A layer's parameters are adjacent in that vector: the weight and then the bias, or ATTENTION_PARAMETERS.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from .opcodes import MAX_EPILOGUE_OPS, ElementwiseOp, Opcode

FLOATS_PER_CACHE_LINE = 16
OPERAND_FIELDS = ("source", "out", "saved", "statistics", "statistics_out")  # of Instruction, in serialized order
ATTENTION_PARAMETERS = ("channel_weight", "channel_bias", "spatial_weight", "spatial_bias", "norm.weight", "norm.bias")

T = TypeVar("T")


class EpilogueOp(NamedTuple, Generic[T]):
    """An elementwise operation on an instruction's result. An activation writes its derivative to `operand`."""

    op: ElementwiseOp
    operand: T

    @property
    def is_activation(self) -> bool:
        return self.op > ElementwiseOp.MULTIPLY


class Instruction(NamedTuple, Generic[T]):
    opcode: Opcode
    source: T | None
    out: T | None  # None in a backward convolution that computes only the parameter gradients
    options: tuple[int, ...] = ()
    parameter_offset: int = 0  # of the layer's first parameter in the flat vector
    is_backward: bool = False
    computes_weight_grad: bool = False
    saved: T | None = None
    statistics: T | None = None
    statistics_out: T | None = None  # the gradient of `statistics`
    epilogue: tuple[EpilogueOp[T], ...] = ()


def compute_channel_stride(height: int, width: int) -> int:
    """Return an odd number of cache lines, in floats, which maps a pixel's channels to different cache sets."""
    return (-(-height * width // FLOATS_PER_CACHE_LINE) | 1) * FLOATS_PER_CACHE_LINE


class WorkspaceView(NamedTuple):
    """Consecutive channels in the workspace. The padding after each channel's last pixel is uninitialized."""

    offset: int
    channels: int
    height: int
    width: int
    channel_stride: int


NULL_VIEW = WorkspaceView(0, 0, 0, 0, 0)


def pad_epilogue(instruction: Instruction[WorkspaceView]) -> tuple[EpilogueOp[WorkspaceView], ...]:
    """Return the epilogue, padded to MAX_EPILOGUE_OPS with no-ops."""
    padding_count = MAX_EPILOGUE_OPS - len(instruction.epilogue)
    return instruction.epilogue + (EpilogueOp(ElementwiseOp.NONE, NULL_VIEW),) * padding_count


class BufferAllocation(NamedTuple):
    """Workspace allocation of one value: `offsets` in float32 elements, and `live_range` in instruction indices."""

    offsets: range
    live_range: range


@dataclass(frozen=True, eq=False)
class Program:
    instructions: tuple[Instruction[WorkspaceView], ...]
    allocations: tuple[BufferAllocation, ...]
    workspace_size: int  # float32 elements per image

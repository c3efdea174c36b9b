"""Serializes a program for the CPU kernel, as fusion groups: instructions that a thread runs on one chunk of pixels."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, starmap

from .ir import NULL_VIEW, OPERAND_FIELDS, Instruction, Program, WorkspaceView, pad_epilogue
from .opcodes import Opcode

_PER_PIXEL_OPCODES = (Opcode.LOAD, Opcode.STORE, Opcode.COPY, Opcode.POINTWISE, Opcode.NORM)


@lru_cache(maxsize=256)
def serialize_program(program: Program) -> list[int]:
    """Return what csrc/cpu/backward reads: the workspace size, then the header and instructions of each group."""
    serialized = [program.workspace_size]
    for group in find_fusion_groups(program):
        buffers = _ThreadLocalBuffers(program, group)
        serialized += [len(group), buffers.channel_count]
        for index in group:
            instruction = program.instructions[index]
            serialized += [instruction.opcode, *(*instruction.options, 0, 0, 0)[:3], instruction.parameter_offset]
            serialized += [instruction.is_backward, instruction.computes_weight_grad]
            for field in OPERAND_FIELDS:
                serialized += buffers.serialize_view(getattr(instruction, field) or NULL_VIEW, index)
            for op, operand in pad_epilogue(instruction):
                serialized += [op, *buffers.serialize_view(operand, index)]
    return list(map(int, serialized))


class _ThreadLocalBuffers:
    """The values whose live range is inside one fusion group. Each thread holds one chunk of them, in its cache."""

    def __init__(self, program: Program, group: range) -> None:
        self.channel_count, self._first_channels = 0, {}
        channel_stride = _get_per_pixel_view(program.instructions[group.start]).channel_stride
        for allocation in program.allocations if channel_stride else ():
            if allocation.live_range[0] in group and allocation.live_range[-1] in group:
                self._first_channels[allocation] = self.channel_count
                self.channel_count += len(allocation.offsets) // channel_stride

    def serialize_view(self, view: WorkspaceView, instruction_index: int) -> tuple[int, ...]:
        """Return the fields of `view`, then the index of its first thread-local channel, or -1 if it has none."""
        for (offsets, live_range), first_channel in self._first_channels.items():
            if view.channels and view.offset in offsets and instruction_index in live_range:
                return *view, first_channel + (view.offset - offsets.start) // view.channel_stride
        return *view, -1


def find_fusion_groups(program: Program) -> Iterator[range]:
    """Yield index ranges: each maximal sequence of per-pixel instructions on one pixel count, and each other one alone.

    Every buffer starts at a multiple of its channel stride, so chunks stay disjoint where a group reuses memory.
    """
    pixel_counts = [view.height * view.width for view in map(_get_per_pixel_view, program.instructions)]
    starts = [i for i, count in enumerate(pixel_counts) if not (i and count and count == pixel_counts[i - 1])]
    return starmap(range, pairwise([*starts, len(pixel_counts)]))


def _get_per_pixel_view(instruction: Instruction[WorkspaceView]) -> WorkspaceView:
    """Return the view that `instruction` iterates over, or NULL_VIEW if an output pixel depends on other pixels."""
    if instruction.opcode not in _PER_PIXEL_OPCODES:
        return NULL_VIEW
    return instruction.source or instruction.out or NULL_VIEW

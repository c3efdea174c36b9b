"""The passes from a trace to a program: dead-code elimination, epilogue fusion and buffer allocation."""

from collections import Counter
from typing import Any

from .ir import (
    OPERAND_FIELDS,
    BufferAllocation,
    EpilogueOp,
    Instruction,
    Program,
    WorkspaceView,
    compute_channel_stride,
)
from .opcodes import MAX_EPILOGUE_OPS, Opcode
from .trace import Storage, Trace, Value

_CONVOLUTION_OPCODES = (Opcode.POINTWISE, Opcode.DEPTHWISE, Opcode.DENSE)
_OPCODES_WITHOUT_EPILOGUE = (Opcode.LOAD, Opcode.REDUCE_SUM)


def _get_inputs(instruction: Instruction[Value]) -> list[Value]:
    operands = [op.operand for op in instruction.epilogue if not op.is_activation]
    inputs = (instruction.source, instruction.saved, instruction.statistics, *operands)
    return [value for value in inputs if value is not None]


def _get_outputs(instruction: Instruction[Value]) -> list[Value]:
    derivatives = [op.operand for op in instruction.epilogue if op.is_activation]
    return [value for value in (instruction.out, instruction.statistics_out, *derivatives) if value is not None]


def eliminate_dead_code(trace: Trace) -> Trace:
    """Keep what a STORE or a parameter gradient depends on, and drop the unused operands of convolutions."""
    live_instructions: Trace = []
    live_storages: set[Storage] = set()
    for traced in reversed(trace):
        computes_weight_grad = traced.computes_weight_grad and traced.is_backward
        is_read = any(value.storage in live_storages for value in _get_outputs(traced))
        if not (is_read or computes_weight_grad or traced.opcode == Opcode.STORE):
            continue
        instruction = traced._replace(computes_weight_grad=computes_weight_grad)
        if traced.opcode in _CONVOLUTION_OPCODES:
            instruction = instruction._replace(
                out=traced.out if is_read else None, saved=traced.saved if computes_weight_grad else None
            )
        live_storages.update(value.storage for value in _get_inputs(instruction))
        live_instructions.append(instruction)
    return live_instructions[::-1]


def fuse_epilogues(trace: Trace) -> Trace:
    """Where a COPY is the only reader of a producer's only output, move the producer there and append the epilogue."""
    reader_counts = Counter(value.storage for instruction in trace for value in _get_inputs(instruction))
    fused: Trace = []
    for instruction in trace:
        for producer in reversed(fused) if instruction.opcode == Opcode.COPY else ():
            output = producer.out
            if output is None or (suffix := _get_epilogue_on(instruction, output)) is None:
                continue
            has_one_reader = reader_counts[output.storage] == 1 and output.channels == output.storage.channels
            max_length = 0 if producer.opcode in _OPCODES_WITHOUT_EPILOGUE else MAX_EPILOGUE_OPS
            epilogue = producer.epilogue + suffix
            if has_one_reader and _get_outputs(producer) == [output] and len(epilogue) <= max_length:
                fused.remove(producer)
                fused.append(producer._replace(out=instruction.out, epilogue=epilogue))
                break
        else:
            fused.append(instruction)
    return fused


def _get_epilogue_on(copy: Instruction[Value], value: Value) -> tuple[EpilogueOp[Value], ...] | None:
    """Return what `copy` applies to `value`, which is its source or, as ADD and MULTIPLY commute, its operand."""
    if copy.source == value:
        return copy.epilogue
    if copy.source is not None and [op.operand for op in copy.epilogue] == [value]:
        return (EpilogueOp(copy.epilogue[0].op, copy.source),)
    return None


def allocate_buffers(trace: Trace) -> Program:
    """Allocate each storage by first fit, live from the instruction that first writes it to its last use."""
    last_use = {
        value.storage: index
        for index, instruction in enumerate(trace)
        for value in _get_inputs(instruction) + _get_outputs(instruction)
    }
    allocations: dict[Storage, BufferAllocation] = {}

    def allocate_view(value: Value, index: int) -> WorkspaceView:
        storage, stride = value.storage, compute_channel_stride(*value.size)
        if storage not in allocations:
            start, size = 0, storage.channels * stride
            live_offsets = [offsets for offsets, live_range in allocations.values() if index in live_range]
            for offsets in sorted(live_offsets, key=lambda offsets: offsets.start):
                if offsets.start < start + size:
                    start = max(start, -(-offsets.stop // stride) * stride)  # fusion groups rely on this alignment
            allocations[storage] = BufferAllocation(range(start, start + size), range(index, last_use[storage] + 1))
        offset = allocations[storage].offsets.start + value.first_channel * stride
        return WorkspaceView(offset, value.channels, *value.size, stride)

    instructions: list[Any] = []
    for index, instruction in enumerate(trace):
        fields: dict[str, Any] = {
            name: allocate_view(value, index) for name in OPERAND_FIELDS if (value := getattr(instruction, name))
        }
        fields["epilogue"] = tuple(EpilogueOp(op, allocate_view(value, index)) for op, value in instruction.epilogue)
        instructions.append(instruction._replace(**fields))
    workspace_size = max(allocation.offsets.stop for allocation in allocations.values())
    return Program(tuple(instructions), tuple(allocations.values()), workspace_size)

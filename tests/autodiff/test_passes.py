"""Dead-code elimination, epilogue fusion and buffer allocation, each on traces of its own."""

from itertools import combinations
from random import Random

import pytest
import torch
import torch.nn.functional as F

from sr_kernels.autodiff.ir import OPERAND_FIELDS, Instruction
from sr_kernels.autodiff.opcodes import MAX_EPILOGUE_OPS, ElementwiseOp, Opcode
from sr_kernels.autodiff.passes import allocate_buffers, eliminate_dead_code, fuse_epilogues
from sr_kernels.autodiff.trace import concatenate, create_value, emit_instruction


@pytest.fixture
def trace():
    return []


def emit_load(trace, channels=4, height=5, width=7):
    return emit_instruction(Instruction(Opcode.LOAD, None, create_value(trace, channels, height, width), (0,)))


def emit_store(value):
    value.storage.trace.append(Instruction(Opcode.STORE, value, None, (0,)))


def emit_pointwise(x, **fields):
    return emit_instruction(Instruction(Opcode.POINTWISE, x, x.new_like(), **fields))


def describe_trace(trace):
    """Return each instruction as a string such as "POINTWISE+ADD"."""
    return ["+".join([each.opcode.name, *(op.name for op, _ in each.epilogue)]) for each in trace]


def test_dead_code_elimination_is_transitive(trace):
    x = emit_load(trace)
    F.gelu(emit_pointwise(x + emit_load(trace)))
    emit_store(F.relu(x))
    assert describe_trace(eliminate_dead_code(trace)) == ["LOAD", "COPY+RELU", "STORE"]


def test_activation_is_live_if_only_its_derivative_is_read(trace):
    F.gelu(emit_load(trace))
    emit_store(trace[-1].epilogue[0].operand)
    assert describe_trace(eliminate_dead_code(trace)) == ["LOAD", "COPY+GELU", "STORE"]


def test_forward_layer_is_not_kept_for_its_trainable_parameters(trace):
    emit_pointwise(emit_load(trace), computes_weight_grad=True)
    assert eliminate_dead_code(trace) == []


def test_weight_gradient_is_kept_without_its_unread_input_gradient(trace):
    saved = emit_load(trace)
    emit_pointwise(emit_load(trace), saved=saved, is_backward=True, computes_weight_grad=True)
    *loads, backward = eliminate_dead_code(trace)
    assert (len(loads), backward.out, backward.saved, backward.computes_weight_grad) == (2, None, saved, True)


def test_frozen_convolution_does_not_keep_its_saved_input(trace):
    saved = F.relu(emit_load(trace))
    emit_store(emit_pointwise(emit_load(trace), saved=saved, is_backward=True))
    live = eliminate_dead_code(trace)
    assert (describe_trace(live), live[1].saved) == (["LOAD", "POINTWISE", "STORE"], None)


def test_elementwise_ops_fuse_into_their_producer(trace):
    x = emit_load(trace)
    y = F.gelu(emit_pointwise(x) * x + x)
    emit_store(y)
    fused = fuse_epilogues(trace)
    assert (describe_trace(fused), fused[1].out) == (["LOAD", "POINTWISE+MULTIPLY+ADD+GELU", "STORE"], y)


def test_fused_producer_moves_after_its_new_operand(trace):
    product = emit_pointwise(emit_load(trace))
    operand = emit_load(trace)
    emit_store(operand + product)
    fused = fuse_epilogues(trace)
    assert describe_trace(fused) == ["LOAD", "LOAD", "POINTWISE+ADD", "STORE"]
    assert fused[2].epilogue[0].operand == operand


def test_epilogue_length_is_limited(trace):
    x = emit_load(trace)
    y = emit_pointwise(x)
    for _ in range(MAX_EPILOGUE_OPS + 1):
        y += x
    assert describe_trace(fuse_epilogues(trace)) == ["LOAD", "POINTWISE" + "+ADD" * MAX_EPILOGUE_OPS, "COPY+ADD"]


@pytest.mark.parametrize(
    "record",
    [
        pytest.param(lambda x: (F.relu(y := emit_pointwise(x)), emit_store(y)), id="second reader"),
        pytest.param(lambda x: F.relu(emit_pointwise(x)[:, :2]), id="channel slice"),
        pytest.param(lambda x: F.relu(emit_pointwise(x, statistics_out=x.new_like())), id="second output"),
        pytest.param(lambda x: F.relu(x), id="after LOAD"),
        pytest.param(lambda x: F.relu(x.mean(3, keepdim=True)), id="after REDUCE_SUM"),
    ],
)
def test_illegal_fusion_is_skipped(record, trace):
    record(emit_load(trace))
    assert fuse_epilogues(trace) == trace


def test_producer_writes_directly_into_a_concatenation(trace):
    x = emit_load(trace)
    out = concatenate([emit_pointwise(x), emit_pointwise(x)])
    assert [instruction.out for instruction in fuse_epilogues(trace)] == [x, out[:, :4], out[:, 4:]]


def test_dead_buffers_are_reused(trace):
    x = emit_load(trace)
    for _ in range(10):
        x = emit_pointwise(x)
    program = allocate_buffers(trace)
    assert program.workspace_size == 2 * len(program.allocations[0].offsets)


def create_random_trace(seed):
    random, trace = Random(seed), []
    values = [emit_load(trace, random.randint(1, 6), random.randint(1, 9), random.randint(1, 40)) for _ in range(3)]
    operations = [
        F.gelu,
        emit_pointwise,
        lambda x: x * random.choice([other for other in values if other.shape == x.shape]),
        lambda x: x * x.mean(random.choice([2, 3, (2, 3)]), keepdim=True),
        lambda x: x.mean(random.choice([2, 3]), keepdim=True),
        lambda x: x[:, random.randrange(x.channels) :],
        lambda x: torch.cat([x, random.choice([other for other in values if other.size == x.size])], dim=1),
    ]
    for _ in range(60):
        values.append(random.choice(operations)(random.choice(values)))
    for value in random.sample(values, 10):
        emit_store(value)
    return trace


def list_operands(instruction):
    """Return (operand, is_written) for each operand that is present."""
    operands = [(getattr(instruction, name), name.endswith("out")) for name in OPERAND_FIELDS]
    operands += [
        (operand, op not in (ElementwiseOp.ADD, ElementwiseOp.MULTIPLY)) for op, operand in instruction.epilogue
    ]
    return [(operand, is_written) for operand, is_written in operands if operand is not None]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_live_buffers_never_overlap(seed, optimize):
    trace = create_random_trace(seed)
    trace = fuse_epilogues(eliminate_dead_code(trace)) if optimize else trace
    program = allocate_buffers(trace)
    for a, b in combinations(program.allocations, 2):
        if set(a.live_range) & set(b.live_range):
            assert a.offsets.stop <= b.offsets.start or b.offsets.stop <= a.offsets.start

    # Independently of the recorded live ranges: simulate the workspace, and check what each instruction reads.
    owners = [None] * program.workspace_size
    for traced, allocated in zip(trace, program.instructions, strict=True):
        pairs = zip(list_operands(traced), list_operands(allocated), strict=True)
        for (value, is_written), (view, _) in sorted(pairs, key=lambda pair: not pair[0][1]):  # writes first
            stride = view.channel_stride
            assert view.offset % stride == 0
            assert stride >= view.height * view.width
            assert view.offset + view.channels * stride <= program.workspace_size
            for channel in range(view.channels):
                offsets = slice(view.offset + channel * stride, view.offset + (channel + 1) * stride)
                expected = [(value.storage, value.first_channel + channel)] * stride
                if is_written:
                    owners[offsets] = expected
                assert owners[offsets] == expected

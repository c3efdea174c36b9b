"""The tracer records what the IR can represent, and raises for everything else."""

import pytest
import torch
import torch.nn.functional as F

from sr_kernels.autodiff import trace
from sr_kernels.autodiff.ir import ATTENTION_PARAMETERS
from sr_kernels.autodiff.opcodes import ElementwiseOp, Opcode
from sr_kernels.constants import LEAKY_RELU_NEGATIVE_SLOPE


@pytest.fixture
def x():
    return trace.create_value([], 4, 5, 7)


def create_conv_parameters(*weight_shape):
    weight = trace.Parameter(0, weight_shape, True)
    return {
        "conv.weight": weight,
        "conv.bias": trace.Parameter(torch.Size(weight_shape).numel(), weight_shape[:1], True),
    }


@pytest.mark.parametrize(
    ("function", "expected_op"),
    [
        (F.gelu, ElementwiseOp.GELU),
        (lambda x: F.gelu(x, approximate="none"), ElementwiseOp.GELU),
        (lambda x: F.leaky_relu(x, LEAKY_RELU_NEGATIVE_SLOPE), ElementwiseOp.LEAKY_RELU),
        (F.relu, ElementwiseOp.RELU),
        (F.hardswish, ElementwiseOp.HARDSWISH),
        (torch.sigmoid, ElementwiseOp.SIGMOID),
    ],
)
def test_activation_is_recorded_as_an_epilogue(function, expected_op, x):
    y = function(x)
    [instruction] = x.storage.trace
    assert (instruction.opcode, instruction.source, instruction.out) == (Opcode.COPY, x, y)
    assert [op for op, _ in instruction.epilogue] == [expected_op]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: F.leaky_relu(x, 0.2), "leaky_relu with negative_slope=0.2"),
        (F.leaky_relu, "leaky_relu with negative_slope=0.01"),
        (lambda x: F.leaky_relu(x, LEAKY_RELU_NEGATIVE_SLOPE, True), "inplace=True"),
        (lambda x: F.relu(x, inplace=True), "relu with inplace=True"),
        (lambda x: F.hardswish(x, True), "hardswish with inplace=True"),
        (lambda x: F.gelu(x, approximate="tanh"), "gelu with approximate='tanh'"),
        (lambda x: torch.sigmoid(x, out=x), "sigmoid with out="),
        (lambda x: torch.add(x, x, alpha=2), "the function add"),
        (F.silu, "the function silu"),
        (lambda x: torch.cat([x, x]), "cat with dim=0"),
        (lambda x: torch.cat([x, x], 2), "cat with dim=2"),
        (lambda x: torch.cat([x, x], dim=1, out=x), r"keywords \['out'\]"),
        (lambda x: x.chunk(2), "dim=0"),
        (lambda x: x.chunk(3, dim=1), "chunks=3"),
        (lambda x: x.mean(1, keepdim=True), "dim=1"),
        (lambda x: x.mean((), keepdim=True), r"dim=\(\)"),
        (lambda x: x.mean(3), "keepdim=False"),
        (lambda x: x.std((2, 3), keepdim=True), "correction=1"),
        (lambda x: x[:, ::2], "index"),
        (lambda x: x[1:, :2], "index"),
        (lambda x: x[:, :, 1:], "index"),
        (lambda x: x * 2, "operand of type int"),
        (lambda x: x + x[:, :1], "broadcasting"),
        (lambda x: x.mean(3, keepdim=True) * x, "broadcasting"),
        (lambda x: trace.record_conv(x, create_conv_parameters(4, 2, 1, 1), "conv"), r"weight shape \(4, 2, 1, 1\)"),
        (lambda x: trace.record_conv(x, create_conv_parameters(2, 4, 1, 3), "conv"), r"weight shape \(2, 4, 1, 3\)"),
        (lambda x: trace.record_conv(x, create_conv_parameters(2, 4, 3, 3), "conv", 2), "dilation=2"),
    ],
)
def test_unsupported_argument_raises(function, message, x):
    with pytest.raises(NotImplementedError, match=message):
        function(x)


def test_attention_rejects_swapped_parameters_of_equal_shape(x):
    def record_attention(names):
        parameters = {name: trace.Parameter(2 * index, (2,), True) for index, name in enumerate(names)}
        return trace.record_attention(x, trace.record_moments(x, 1), parameters, 1)

    assert record_attention(ATTENTION_PARAMETERS).shape == x.shape
    first, second, *others = ATTENTION_PARAMETERS
    with pytest.raises(NotImplementedError, match="not adjacent and in this order"):
        record_attention([second, first, *others])

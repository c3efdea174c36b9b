"""Proxies for tensors, which record the operations of a reference implementation as instructions.

An operation or argument that the IR cannot represent raises NotImplementedError: ignoring it would give a wrong
gradient.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

import torch
import torch.nn.functional as F

from ..constants import LEAKY_RELU_NEGATIVE_SLOPE
from .ir import ATTENTION_PARAMETERS, EpilogueOp, Instruction
from .opcodes import ElementwiseOp, Opcode

Trace = list[Instruction["Value"]]
Function = TypeVar("Function", bound=Callable[..., Any])

# For each activation: its op, and the only value that the kernels implement for each further argument, in order.
# F.leaky_relu, a Python function, forwards its default negative_slope too, so omitting the slope is detected.
_ACTIVATIONS: dict[Any, tuple[ElementwiseOp, dict[str, object]]] = {
    F.gelu: (ElementwiseOp.GELU, {"approximate": "none"}),
    F.leaky_relu: (ElementwiseOp.LEAKY_RELU, {"negative_slope": LEAKY_RELU_NEGATIVE_SLOPE, "inplace": False}),
    F.relu: (ElementwiseOp.RELU, {"inplace": False}),
    F.hardswish: (ElementwiseOp.HARDSWISH, {"inplace": False}),
    torch.sigmoid: (ElementwiseOp.SIGMOID, {}),
}


def _require_support(is_supported: bool, description: str) -> None:
    if not is_supported:
        raise NotImplementedError(f"the autodiff tracer does not support {description}")


class Parameter(NamedTuple):
    offset: int  # in the flat parameter vector
    shape: tuple[int, ...]
    requires_grad: bool


@dataclass(frozen=True, eq=False)
class Storage:
    trace: Trace
    channels: int
    height: int
    width: int


@dataclass(frozen=True)
class Value:
    """Consecutive channels of one image. Each channel is written once."""

    storage: Storage
    first_channel: int
    channels: int

    @property
    def size(self) -> tuple[int, int]:
        return self.storage.height, self.storage.width

    @property
    def shape(self) -> tuple[int, ...]:
        return 1, self.channels, *self.size

    def new_like(self, channels: int = 0, size: tuple[int, int] | None = None) -> "Value":
        return create_value(self.storage.trace, channels or self.channels, *(size or self.size))

    def slice_channels(self, begin: int, end: int) -> "Value":
        return Value(self.storage, self.first_channel + begin, end - begin)

    def broadcast_to(self, size: tuple[int, int]) -> "Value":
        if self.size == size:
            return self
        return emit_instruction(Instruction(Opcode.BROADCAST, self, self.new_like(size=size)))

    def reduce_sum(self, size: tuple[int, int], divisor: int = 1, factor: "Value | None" = None) -> "Value":
        out = self.new_like(size=size)
        return emit_instruction(Instruction(Opcode.REDUCE_SUM, self, out, (divisor,), saved=factor))

    def apply_elementwise(self, op: ElementwiseOp, operand: "Value | None" = None) -> "Value":
        """Without `operand`, `op` is an activation, and a new value receives its derivative."""
        operand = self.new_like() if operand is None else operand.broadcast_to(self.size)
        return emit_instruction(Instruction(Opcode.COPY, self, self.new_like(), epilogue=(EpilogueOp(op, operand),)))

    def _validate_operand(self, other: object) -> None:
        """Only the second operand is broadcast, and only along the spatial dimensions."""
        _require_support(isinstance(other, Value), f"an operand of type {type(other).__name__}")
        shape = cast(Value, other).shape
        is_broadcastable = shape[1] == self.channels and all(shape[dim] in (1, self.shape[dim]) for dim in (2, 3))
        _require_support(is_broadcastable, f"broadcasting a second operand of shape {shape} to {self.shape}")

    # The Tensor methods that the reference implementations use.

    def __add__(self, other: "Value") -> "Value":
        self._validate_operand(other)
        return self.apply_elementwise(ElementwiseOp.ADD, other)

    def __mul__(self, other: "Value") -> "Value":
        self._validate_operand(other)
        if other.size == self.size:
            return self.apply_elementwise(ElementwiseOp.MULTIPLY, other)
        epilogue = (EpilogueOp(ElementwiseOp.MULTIPLY, self),)
        return emit_instruction(Instruction(Opcode.BROADCAST, other, self.new_like(), epilogue=epilogue))

    def __getitem__(self, index: object) -> "Value":
        match index:
            case (slice(start=None, stop=None, step=None), slice(step=None | 1) as channels):
                return self.slice_channels(*channels.indices(self.channels)[:2])
        raise NotImplementedError(f"the autodiff tracer does not support the index {index}; expected [:, begin:end]")

    def chunk(self, chunks: int, dim: int = 0) -> list["Value"]:
        length, remainder = divmod(self.channels, chunks)
        _require_support(dim == 1 and not remainder, f"chunk(chunks={chunks}, dim={dim}) of shape {self.shape}")
        return [self.slice_channels(i * length, (i + 1) * length) for i in range(chunks)]

    def mean(self, dim: int | tuple[int, ...], keepdim: bool = False) -> "Value":
        dims = {each % 4 for each in ((dim,) if isinstance(dim, int) else dim)}
        _require_support(keepdim and bool(dims) and dims <= {2, 3}, f"a reduction with dim={dim}, keepdim={keepdim}")
        height, width = (1 if each in dims else self.shape[each] for each in (2, 3))
        return self.reduce_sum((height, width), self.size[0] // height * (self.size[1] // width))

    def std(self, dim: tuple[int, ...], *, correction: int = 1, keepdim: bool = False) -> "Value":
        _require_support(correction == 0, f"std with correction={correction}")
        mean = self.mean(dim, keepdim)
        centered = self + mean.reduce_sum(mean.size, divisor=-1)
        return (centered * centered).mean(dim, keepdim).apply_elementwise(ElementwiseOp.SQRT)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any], kwargs: Any = None) -> "Value":
        kwargs = kwargs or {}
        if function is torch.cat:
            return _record_cat(*args, **kwargs)
        _require_support(function in _ACTIVATIONS, f"the function {function.__name__}")
        op, supported = _ACTIVATIONS[function]
        x, *positional = args
        for name, value in [*zip(supported, positional, strict=False), *kwargs.items()]:
            is_supported = name in supported and value == supported[name]
            _require_support(is_supported, f"{function.__name__} with {name}={value!r}; supported: {supported}")
        return cast(Value, x).apply_elementwise(op)


def create_value(trace: Trace, channels: int, height: int, width: int) -> Value:
    return Value(Storage(trace, channels, height, width), 0, channels)


def emit_instruction(instruction: Instruction[Value]) -> Value:
    """Append `instruction` to the trace of its output, and return that output."""
    assert instruction.out is not None
    instruction.out.storage.trace.append(instruction)
    return instruction.out


def concatenate(values: Sequence[Value]) -> Value:
    out, begin = values[0].new_like(sum(value.channels for value in values)), 0
    for value in values:
        emit_instruction(Instruction(Opcode.COPY, value, out.slice_channels(begin, begin + value.channels)))
        begin += value.channels
    return out


def _record_cat(tensors: Sequence[Value], dim: int = 0, **kwargs: object) -> Value:
    _require_support(dim == 1 and not kwargs, f"cat with dim={dim} and keywords {list(kwargs)}; supported: dim=1")
    return concatenate(tensors)


def traced_as(record: Callable[..., Value]) -> Callable[[Function], Function]:
    """Mark a layer that the kernels implement as a primitive. Called on a Value, it runs `record` instead."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def call_layer(x: Any, *args: Any, **kwargs: Any) -> Any:
            return (record if isinstance(x, Value) else function)(x, *args, **kwargs)

        return cast(Function, call_layer)

    return decorate


def _emit_layer(instruction: Instruction[Value], w: Mapping[str, Parameter], *names: str) -> Value:
    """The kernels locate all of a layer's parameters from the offset of the first, so `names` must be adjacent."""
    parameters = [w[name] for name in names]
    is_adjacent = all(a.offset + math.prod(a.shape) == b.offset for a, b in pairwise(parameters))
    _require_support(is_adjacent, f"a signature in which {names} are not adjacent and in this order")
    requires_grad = any(parameter.requires_grad for parameter in parameters)
    return emit_instruction(
        instruction._replace(parameter_offset=parameters[0].offset, computes_weight_grad=requires_grad)
    )


def record_conv(x: Value, w: Mapping[str, Parameter], name: str, dilation: int = 1) -> Value:
    out_channels, group_channels, height, width = shape = w[f"{name}.weight"].shape
    if group_channels == 1 and out_channels == x.channels:
        opcode = Opcode.DEPTHWISE
    else:
        opcode = Opcode.POINTWISE if height == width == 1 else Opcode.DENSE
        _require_support(
            group_channels == x.channels and height == width and dilation == 1,
            f"the convolution {name} of {x.channels} channels with weight shape {shape} and dilation={dilation}",
        )
    instruction = Instruction(opcode, x, x.new_like(out_channels), (height, width, dilation))
    return _emit_layer(instruction, w, f"{name}.weight", f"{name}.bias")


def record_norm(x: Value, w: Mapping[str, Parameter], name: str) -> Value:
    return _emit_layer(Instruction(Opcode.NORM, x, x.new_like()), w, f"{name}.weight", f"{name}.bias")


def record_moments(x: Value, groups: int) -> Value:
    return emit_instruction(Instruction(Opcode.MOMENTS, x, x.new_like(x.size[0], (3, x.channels // 2)), (groups,)))


def record_attention(x: Value, statistics: Value, w: Mapping[str, Parameter], groups: int) -> Value:
    instruction = Instruction(Opcode.ATTENTION, x, x.new_like(), (groups,), statistics=statistics)
    return _emit_layer(instruction, w, *ATTENTION_PARAMETERS)

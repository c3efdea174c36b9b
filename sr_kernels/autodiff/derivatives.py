"""Reverse-mode differentiation of one instruction at a time. The backward instructions join the same trace."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from operator import add

from .ir import Instruction
from .opcodes import ElementwiseOp, Opcode
from .trace import Storage, Value, concatenate, emit_instruction


class GradientAccumulator:
    """The terms of each value's gradient, stored by channel range so that a split or a concatenation needs no copy."""

    def __init__(self) -> None:
        self._terms: defaultdict[Storage, list[tuple[int, Value]]] = defaultdict(list)

    def add_term(self, value: Value, term: Value) -> None:
        self._terms[value.storage].append((value.first_channel, term))

    def sum_terms(self, value: Value) -> Value:
        """Return the complete gradient of `value`."""
        segments = [gradient for _, _, gradient in self._sum_segments(value)]
        return segments[0] if len(segments) == 1 else concatenate(segments)

    def backpropagate(self, instruction: Instruction[Value]) -> None:
        """Add the terms that the gradient of `instruction.out` contributes to the instruction's inputs."""
        x, y = instruction.source, instruction.out
        assert x is not None
        assert y is not None
        if instruction.opcode == Opcode.COPY:
            for begin, end, gradient in self._sum_segments(y):
                term = self._backpropagate_epilogue(instruction, x, begin, end, gradient)
                self.add_term(x.slice_channels(begin, end), term)
        elif instruction.opcode == Opcode.BROADCAST:
            gradient, factor = self.sum_terms(y), instruction.epilogue[0].operand if instruction.epilogue else None
            self.add_term(x, gradient.reduce_sum(x.size, factor=factor))
            if factor is not None:
                self.add_term(factor, gradient * x)
        elif instruction.opcode == Opcode.REDUCE_SUM:
            self.add_term(x, self.sum_terms(y).reduce_sum(y.size, instruction.options[0]).broadcast_to(x.size))
        else:
            backward = instruction._replace(source=self.sum_terms(y), out=x.new_like(), saved=x, is_backward=True)
            if instruction.statistics is not None:
                backward = backward._replace(statistics_out=(term := instruction.statistics.new_like()))
                self.add_term(instruction.statistics, term)
            self.add_term(x, emit_instruction(backward))

    def _backpropagate_epilogue(
        self, instruction: Instruction[Value], x: Value, begin: int, end: int, gradient: Value
    ) -> Value:
        """Return the gradient of channels [begin, end) of `x`. Before fusion, an epilogue has at most one op."""
        for op, full_operand in instruction.epilogue:
            operand = full_operand.slice_channels(begin, end)
            if op == ElementwiseOp.ADD:
                self.add_term(operand, gradient)
                return gradient
            if op == ElementwiseOp.MULTIPLY:
                self.add_term(operand, gradient * x.slice_channels(begin, end))
            return gradient * operand
        return gradient

    def _sum_segments(self, value: Value) -> Iterator[tuple[int, int, Value]]:
        """Yield (begin, end, sum) for each channel range with one set of terms.

        The newest term comes first, so that the additions fuse into the instruction that computes it.
        """
        terms = [(first - value.first_channel, term) for first, term in reversed(self._terms[value.storage])]
        bounds = {end for first, term in terms for end in (first, first + term.channels) if 0 < end < value.channels}
        for begin, end in pairwise([0, *sorted(bounds), value.channels]):
            slices = [
                term.slice_channels(begin - first, end - first)
                for first, term in terms
                if first <= begin < first + term.channels
            ]
            yield begin, end, reduce(add, slices)

"""Compiles an op's reference implementation into a backward program, so that no gradient is written by hand.

trace.py records the reference as instructions and derivatives.py appends the backward instructions. passes.py then
eliminates dead code, fuses epilogues and allocates buffers.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from .derivatives import GradientAccumulator
from .ir import Instruction, Program
from .opcodes import Opcode
from .passes import allocate_buffers, eliminate_dead_code, fuse_epilogues
from .trace import Parameter, Trace, Value, create_value, emit_instruction

Shapes = Mapping[str, Sequence[int]]


def compile_gradient(
    function: Callable[..., object],
    images: Shapes,
    parameters: Shapes,
    options: Sequence[object],
    needs_input_grad: Sequence[bool],
) -> Program:
    """Compile the backward pass of `function(x, tensors, *options)`, where x is the first of `images`.

    The program's inputs are the images and then the output gradient. Its outputs are the image gradients.
    `needs_input_grad` has one flag per image, followed by one per parameter.
    """
    trace: Trace = []
    inputs = [
        emit_instruction(Instruction(Opcode.LOAD, None, create_value(trace, *shape[1:]), (index,)))
        for index, shape in enumerate(images.values())
    ]
    proxies: dict[str, Value | Parameter] = dict(zip(images, inputs, strict=True))
    offset = 0
    for (name, shape), requires_grad in zip(parameters.items(), needs_input_grad[len(images) :], strict=True):
        proxies[name] = Parameter(offset, tuple(shape), requires_grad)
        offset += math.prod(shape)
    output = function(inputs[0], proxies, *options)
    assert isinstance(output, Value)

    forward_instructions, gradients = trace[len(images) :], GradientAccumulator()
    gradients.add_term(output, emit_instruction(Instruction(Opcode.LOAD, None, output.new_like(), (len(images),))))
    for instruction in reversed(forward_instructions):
        gradients.backpropagate(instruction)
    inputs_requiring_grad = [value for value, flag in zip(inputs, needs_input_grad, strict=False) if flag]
    for index, value in enumerate(inputs_requiring_grad):
        trace.append(Instruction(Opcode.STORE, gradients.sum_terms(value), None, (index,)))
    return allocate_buffers(fuse_epilogues(eliminate_dead_code(trace)))

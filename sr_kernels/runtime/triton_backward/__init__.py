"""Runs a backward program with Triton: each instruction is one launch over the whole batch.

The workspace is float32 for every dtype, so that one set of compiled kernels serves them all. The pixels of an image
are divided into `split_count` splits, each with its own row of partial parameter gradients. Only one program adds to
an element of a row, and the rows are summed at the end, so the result is deterministic.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ...autodiff.ir import Instruction, Program, WorkspaceView
from ...autodiff.opcodes import Opcode
from ..triton_launcher import LaunchContext
from . import across_channels, attention, depthwise, elementwise
from .common import NUM_WARPS, Arguments, Launch, collect_arguments

_PLANNERS: dict[Opcode, Callable[[Instruction[WorkspaceView], Arguments], list[Launch]]] = {
    Opcode.COPY: elementwise.plan_copy,
    Opcode.BROADCAST: elementwise.plan_broadcast,
    Opcode.REDUCE_SUM: elementwise.plan_reduce_sum,
    Opcode.POINTWISE: across_channels.plan_pointwise,
    Opcode.NORM: across_channels.plan_layer_norm,
    Opcode.DEPTHWISE: depthwise.plan_depthwise,
    Opcode.DENSE: elementwise.plan_inplace_epilogue,
    Opcode.MOMENTS: attention.plan_moments,
    Opcode.ATTENTION: attention.plan_attention,
}
# Enough rows of partial gradients to occupy a GPU, and few enough elements to sum them from its L2 cache.
_MAX_PARTIAL_ROWS, _MAX_PARTIAL_ELEMENTS = 256, 2**23


def run_program(
    context: LaunchContext, program: Program, inputs: Sequence[Tensor], parameters: Tensor, outputs: Sequence[Tensor]
) -> None:
    """`parameters` is the flat parameter vector, and the last of `outputs` receives its gradient."""
    batch_size, channel_count, height, width = inputs[0].shape
    parameter_count, dtype = len(parameters), inputs[0].dtype
    max_rows = min(_MAX_PARTIAL_ROWS, _MAX_PARTIAL_ELEMENTS // parameter_count)
    split_count = max(1, min(max_rows // batch_size, height * width // 128))
    partials_stride = parameter_count + 2 * channel_count  # shuffle attention appends two sums per channel
    workspace = allocate_workspace(inputs[0], program)
    partials = parameters.new_zeros((batch_size * split_count, partials_stride), dtype=torch.float32)
    tensors = (workspace, parameters.float(), partials)
    precision = context.precision if dtype == torch.float32 else "tf32"
    for instruction, launches in _plan_launches(program, batch_size, split_count, partials_stride, precision):
        if instruction.opcode == Opcode.LOAD:
            _view_as_tensor(workspace, instruction.out).copy_(inputs[instruction.options[0]])
        elif instruction.opcode == Opcode.STORE:
            outputs[instruction.options[0]].copy_(_view_as_tensor(workspace, instruction.source))
        elif instruction.opcode == Opcode.DENSE:
            offset = instruction.parameter_offset
            _run_dense_conv(instruction, workspace, parameters[offset:], partials[0, offset:], dtype)
        for kernel, grid_size, scalars in launches:
            kernel.launch(context, grid_size, NUM_WARPS, tensors, scalars)
    outputs[-1].copy_(partials[:, :parameter_count].sum(0))


def allocate_workspace(x: Tensor, program: Program) -> Tensor:
    return x.new_empty((len(x), program.workspace_size), dtype=torch.float32)


@lru_cache(maxsize=64)
def _plan_launches(
    program: Program, batch_size: int, split_count: int, partials_stride: int, precision: str
) -> list[tuple[Instruction[WorkspaceView], list[Launch]]]:
    shared = {
        "batch_size": batch_size,
        "split_count": split_count,
        "partials_stride": partials_stride,
        "PRECISION": precision,
    }
    plan = []
    for instruction in program.instructions:
        planner = _PLANNERS.get(instruction.opcode)
        launches = planner(instruction, collect_arguments(program, instruction) | shared) if planner else []
        plan.append((instruction, launches))
    return plan


def _view_as_tensor(workspace: Tensor, view: WorkspaceView | None) -> Tensor:
    assert view is not None
    shape = (len(workspace), view.channels, view.height, view.width)
    return workspace.as_strided(shape, (workspace.shape[1], view.channel_stride, view.width, 1), view.offset)


def _run_dense_conv(
    instruction: Instruction[WorkspaceView],
    workspace: Tensor,
    parameters: Tensor,
    gradients: Tensor,
    dtype: torch.dtype,
) -> None:
    """Call cuDNN in the op's `dtype` and in channels-last, its fastest layout."""

    def to_channels_last(tensor: Tensor) -> Tensor:
        return tensor.to(dtype, memory_format=torch.channels_last)

    source = to_channels_last(_view_as_tensor(workspace, instruction.source))
    other = _view_as_tensor(workspace, instruction.saved or instruction.out)
    out_channels, in_channels = (source.shape[1], other.shape[1])[:: 1 if instruction.is_backward else -1]
    kernel_size = instruction.options[0]
    weight_numel, padding = out_channels * in_channels * kernel_size**2, [kernel_size // 2] * 2
    bias_slice = slice(weight_numel, weight_numel + out_channels)
    weight = to_channels_last(parameters[:weight_numel].view(out_channels, in_channels, kernel_size, kernel_size))
    if not instruction.is_backward:
        torch.add(F.conv2d(source, weight, padding=padding), parameters[bias_slice, None, None], out=other)
        return
    output_mask = [instruction.out is not None, instruction.computes_weight_grad, False]
    grad_input, grad_weight, _ = torch.ops.aten.convolution_backward(
        source, to_channels_last(other), weight, None, [1, 1], padding, [1, 1], False, [0, 0], 1, output_mask
    )
    if instruction.computes_weight_grad:
        gradients[:weight_numel].view(weight.shape).add_(grad_weight)
        gradients[bias_slice].add_(_view_as_tensor(workspace, instruction.source).sum((0, 2, 3)))
    if instruction.out:
        _view_as_tensor(workspace, instruction.out).copy_(grad_input)

"""A hashable description of a call, which determines everything that its plan may depend on.

It omits the parameters' shapes, which follow from the other fields: reading them would double a call's host time.
"""

from collections.abc import Hashable, Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from .layout import get_alignment
from .plan import OUTPUT_SLOT, Plan, PlanBuilder, PlanFunction, Pointer, TensorSpec

Layout = tuple[Sequence[int], Sequence[int], torch.dtype, int]  # shape, strides, dtype, alignment


class CallSignature(NamedTuple):
    build_plan: PlanFunction
    names: tuple[str, ...]
    options: Hashable
    device: torch.device
    image_layouts: tuple[Layout, ...]
    output_layout: Layout
    parameter_dtype: torch.dtype

    def create_plan(self, builder: PlanBuilder, tensors: Sequence[Tensor]) -> Plan:
        dtype = self.parameter_dtype
        layouts = [*self.image_layouts]
        for parameter in tensors[len(self.image_layouts) :]:
            shape = parameter.shape
            layouts.append((shape, [prod(shape[axis + 1 :]) for axis in range(len(shape))], dtype, dtype.itemsize))
        specs = [_create_spec(slot, *layout) for slot, layout in enumerate(layouts)]
        out = _create_spec(OUTPUT_SLOT, *self.output_layout)
        self.build_plan(builder, dict(zip(self.names, specs, strict=True)), self.options, out)
        return builder.get_plan()


def describe_call(
    build_plan: PlanFunction,
    names: Sequence[str],
    tensors: Sequence[Tensor],
    image_count: int,
    options: Hashable,
    out: Tensor,
) -> CallSignature:
    return CallSignature(
        build_plan,
        tuple(names),
        options,
        out.device,
        tuple(map(_get_layout, tensors[:image_count])),
        _get_layout(out),
        tensors[-1].dtype,
    )


def _get_layout(tensor: Tensor) -> Layout:
    return tensor.shape, tensor.stride(), tensor.dtype, get_alignment(tensor)


def _create_spec(
    slot: int, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, alignment: int
) -> TensorSpec:
    last_index = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    byte_count = (last_index + 1) * dtype.itemsize if prod(shape) else 0
    return TensorSpec(Pointer(slot, 0, byte_count), tuple(shape), tuple(strides), dtype, alignment)

"""The CUDA launches of `shuffle_attention`, and the statistics and gates that a FECAN block shares with it."""

from collections.abc import Mapping
from typing import NamedTuple

from ...runtime.cuda import PlanBuilder, Pointer, TensorSpec, has_aligned_planes
from ...runtime.signature import Shape
from ..common.cuda_planner import (
    TYPE_NAMES,
    Planner,
    Specs,
    ceil_div,
    get_exceeded_limit,
    get_input_layout,
    get_parameters,
    pad_channels,
)
from .signature import Options, get_parameter_length

_PARTITION_PIXELS = 8192


class Statistics(NamedTuple):
    """The moments of the partitions that cover `size`, as a tensor of shape (N, partitions, 3, C / 2)."""

    data: Pointer
    strides: tuple[int, ...]
    gate_length: int
    size: Mapping[str, int]
    partition_size: Mapping[str, int]

    def get_arguments(self) -> dict[str, int | Pointer]:
        names = ("image_stride", "partition_stride", "moment_stride", "channel_stride")
        return {"data": self.data, **dict(zip(names, self.strides, strict=True))}


def allocate_statistics(
    planner: Planner, groups: int, partition_size: Mapping[str, int], size: Mapping[str, int] | None = None
) -> Statistics:
    """Reserve statistics whose partitions are adjacent, so that the gates' kernel reads whole cache lines."""
    size = size or planner.size
    partition_count = ceil_div(size["height"], partition_size["height"]) * ceil_div(
        size["width"], partition_size["width"]
    )
    moment_stride = partition_count * planner.channel_count // 2
    data = planner.builder.allocate(4 * planner.batch_size * 3 * moment_stride)
    strides = (3 * moment_stride, 1, moment_stride, partition_count)
    return Statistics(data, strides, get_parameter_length(planner.channel_count, groups), size, partition_size)


def launch_gates(planner: Planner, statistics: Statistics, parameters: Specs) -> Mapping[str, Pointer]:
    """Return the gates, from the attention's six parameters."""
    padded = pad_channels(planner.channel_count)
    gates = {"data": planner.builder.allocate(8 * planner.batch_size * padded)}
    planner.launch(
        "shuffle_attention_gates_fwd",
        {"GATE_LENGTH": statistics.gate_length, "PARAMETER": planner.parameter_type},
        (padded, 1),
        statistics=statistics.get_arguments(),
        parameters=get_parameters(parameters),
        gates=gates,
        size=statistics.size,
        partition_size=statistics.partition_size,
    )
    return gates


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    return get_exceeded_limit(shape, shape[1])


def build_plan(builder: PlanBuilder, tensors: Specs, options: Options, out: TensorSpec) -> None:
    planner, x = Planner(builder, tensors), tensors["x"]
    if has_aligned_planes(x):
        size, partition_size = (
            {"height": 1, "width": planner.height * planner.width},
            {"height": 1, "width": _PARTITION_PIXELS},
        )
        moments_kernel, gating_kernel = "shuffle_attention_plane_moments_fwd", "shuffle_attention_planes_fwd"
        definitions: dict[str, int | str] = {"PARTITION_PIXELS": _PARTITION_PIXELS}
        grid = ceil_div(size["width"], _PARTITION_PIXELS), planner.channel_count
    else:
        size, partition_size, grid = planner.size, planner.tile_size, planner.tile_grid
        moments_kernel, gating_kernel = "shuffle_attention_moments_fwd", "shuffle_attention_fwd"
        definitions = get_input_layout(x)
    statistics = allocate_statistics(planner, options.groups, partition_size, size)
    gate_length = {"GATE_LENGTH": statistics.gate_length}
    planner.launch(moments_kernel, definitions | gate_length, grid, x=x, statistics=statistics.get_arguments())
    gates = launch_gates(planner, statistics, tensors)
    planner.launch(gating_kernel, {**definitions, "OUTPUT": TYPE_NAMES[out.dtype]}, grid, x=x, out=out, gates=gates)

"""The CUDA launches of `hfem_statistics`."""

from ...runtime.cuda import PlanBuilder, TensorSpec
from ...runtime.signature import Shape
from ..common.cuda_planner import Planner, Specs, get_exceeded_limit
from .cuda_stages import describe_row_statistics, launch_row_statistics
from .signature import StatisticsOptions


def get_unsupported_reason(shape: Shape, options: StatisticsOptions) -> str | None:
    return get_exceeded_limit(shape, shape[1])


def build_plan(builder: PlanBuilder, tensors: Specs, options: StatisticsOptions, out: TensorSpec) -> None:
    planner = Planner(builder, tensors)
    entry = planner.pack_weights("hfem_statistics_pack", {}, tensors, ["entry"])["entry"]
    launch_row_statistics(planner, tensors["x"], entry, describe_row_statistics(planner, options.groups, out))

"""The CUDA launches of `hfem_transform`."""

from ...runtime.cuda import PlanBuilder, TensorSpec
from ...runtime.signature import Shape
from ..common.cuda_planner import Planner, Specs
from .cuda_stages import BlockLauncher, describe_row_statistics, get_exceeded_block_limit, pack_block
from .signature import TransformOptions


def get_unsupported_reason(shape: Shape, options: TransformOptions) -> str | None:
    return get_exceeded_block_limit(shape, shape[1], options.branches)


def build_plan(builder: PlanBuilder, tensors: Specs, options: TransformOptions, out: TensorSpec) -> None:
    planner = Planner(builder, tensors)
    weights = pack_block(planner, tensors, options.branches)
    statistics = describe_row_statistics(planner, options.groups, tensors["statistics"])
    launcher = BlockLauncher(planner, options.branches)
    launcher.launch(tensors, weights, statistics, x0=tensors["x"], out=out, first_row=options.halo_top)

"""The CUDA launches of `hfem_block`."""

from ...runtime.cuda import PlanBuilder, TensorSpec
from ...runtime.signature import Shape
from ..common.cuda_planner import Planner, Specs
from ..shuffle_attention.cuda import allocate_statistics
from .cuda_stages import BlockLauncher, get_exceeded_block_limit, launch_row_statistics, pack_block
from .signature import BlockOptions


def get_unsupported_reason(shape: Shape, options: BlockOptions) -> str | None:
    return get_exceeded_block_limit(shape, shape[1], options.branches)


def build_plan(builder: PlanBuilder, tensors: Specs, options: BlockOptions, out: TensorSpec) -> None:
    planner, x = Planner(builder, tensors), tensors["x"]
    weights = pack_block(planner, tensors, options.branches)
    statistics = allocate_statistics(planner, options.groups, {"height": 1, "width": planner.width})
    launch_row_statistics(planner, x, weights["entry"], statistics)
    BlockLauncher(planner, options.branches).launch(tensors, weights, statistics, x0=x, out=out)

"""The CUDA launches of `lskat`."""

from collections.abc import Sequence

from ...runtime.cuda import PlanBuilder, TensorSpec
from ...runtime.signature import Shape
from ..common.cuda_planner import (
    FeatureBuffer,
    Planner,
    Specs,
    Weights,
    get_exceeded_limit,
    get_input_layout,
    is_padded,
)
from ..separable_dilated_conv.cuda import format_branches, get_exceeded_branch_limit, launch_separable
from .signature import Options

WEIGHT_PARTS = ("tail_linear", "tail_separable")


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    return get_exceeded_limit(shape, shape[1]) or get_exceeded_branch_limit([options])


def launch_tail(
    planner: Planner,
    options: Options,
    weights: Weights,
    buffers: Sequence[FeatureBuffer],
    *,
    x: TensorSpec,
    out: TensorSpec,
) -> None:
    """It overwrites two of `buffers`. `out` may be `x`."""
    t, filtered, linear = buffers[0].channel_major, buffers[1].channel_major, weights["tail_linear"]
    planner.launch("lskat_input_fwd", get_input_layout(x), x=x, out=t, weights=linear)
    launch_separable(planner, [options], weights["tail_separable"], x=t, out=filtered)
    definitions = {"OUT_IS_PADDED": is_padded(out)}
    planner.launch("lskat_output_fwd", definitions, t=t, filtered=filtered, out=out, weights=linear)


def build_plan(builder: PlanBuilder, tensors: Specs, options: Options, out: TensorSpec) -> None:
    planner = Planner(builder, tensors)
    weights = planner.pack_weights("lskat_pack", {"TAIL": format_branches([options])}, tensors, WEIGHT_PARTS)
    launch_tail(planner, options, weights, [planner.allocate_features() for _ in range(2)], x=tensors["x"], out=out)

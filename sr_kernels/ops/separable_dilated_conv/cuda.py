"""The CUDA launches of `separable_dilated_conv`, and its stage in other ops."""

from collections.abc import Sequence

from ...runtime.cuda import PlanBuilder, Pointer, TensorSpec, has_aligned_planes
from ...runtime.signature import Shape
from ..common.cuda_planner import ChannelMajor, Planner, Specs, ceil_div, get_exceeded_limit
from .signature import Branch, Options

MAX_KERNEL_SIZE, MAX_DILATED_RADIUS = 9, 16

_SQUARE_SIDE = 64
_BAND_WIDTH, _CHANNELS_PER_BLOCK = 48, 8  # two such blocks fit in a multiprocessor's registers
_BAND_HEIGHTS = (128, 64, 32)  # the tallest that still gives _MIN_BAND_COUNT blocks reads the fewest halo rows
_MIN_BAND_COUNT = 256


def get_exceeded_branch_limit(branches: Sequence[Branch]) -> str | None:
    for branch in branches:
        radius = branch.dilated_kernel_size // 2 * branch.dilation
        if branch.kernel_size > MAX_KERNEL_SIZE or radius > MAX_DILATED_RADIUS:
            return (
                f"the CUDA kernels take kernel_size <= {MAX_KERNEL_SIZE} and a dilated radius <= {MAX_DILATED_RADIUS}, "
                f"got {branch}"
            )
    return None


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    return get_exceeded_limit(shape) or get_exceeded_branch_limit([options])


def format_branches(branches: Sequence[Branch]) -> str:
    """Return a list of C++ types."""
    return ",".join(f"Separable<{b.kernel_size},{b.dilated_kernel_size},{b.dilation}>" for b in branches)


def launch_separable(
    planner: Planner,
    branches: Sequence[Branch],
    weights: Pointer,
    *,
    x: TensorSpec | ChannelMajor,
    out: TensorSpec | ChannelMajor,
    gate: ChannelMajor | None = None,
) -> None:
    definitions: dict[str, int | str] = {
        "BRANCHES": format_branches(branches),
        "SQUARE_SIDE": _SQUARE_SIDE,
        "IS_CHANNEL_MAJOR": not isinstance(x, TensorSpec),
        "HAS_ALIGNED_ROWS": isinstance(x, TensorSpec) and has_aligned_planes(x),
        "HAS_GATE": gate is not None,
    }
    grid = planner.channel_count * ceil_div(planner.width, _SQUARE_SIDE), ceil_div(planner.height, _SQUARE_SIDE)
    planner.launch("separable_conv_fwd", definitions, grid, x=x, out=out, gate=gate or {}, weights=weights)


def build_plan(builder: PlanBuilder, tensors: Specs, options: Options, out: TensorSpec) -> None:
    planner, x = Planner(builder, tensors), tensors["x"]
    definitions = {"BRANCHES": format_branches([options])}
    weights = planner.pack_weights("separable_conv_pack", definitions, tensors, ["separable"])["separable"]
    if x.strides[1] != 1 or planner.channel_count == 1:
        launch_separable(planner, [options], weights, x=x, out=out)
        return
    columns = ceil_div(planner.channel_count, _CHANNELS_PER_BLOCK) * ceil_div(planner.width, _BAND_WIDTH)
    for band_height in _BAND_HEIGHTS:
        if planner.batch_size * columns * ceil_div(planner.height, band_height) >= _MIN_BAND_COUNT:
            break
    planner.launch(
        "separable_conv_channels_last_fwd",
        {**definitions, "BAND_WIDTH": _BAND_WIDTH, "CHANNELS_PER_BLOCK": _CHANNELS_PER_BLOCK},
        (columns, ceil_div(planner.height, band_height)),
        x=x,
        out=out,
        band_height=band_height,
        weights=weights,
    )

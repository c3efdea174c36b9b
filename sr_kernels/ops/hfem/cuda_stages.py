"""A FECAN block's CUDA launches, which its three ops and the whole network share. csrc/cuda/ops/hfem.cuh lists them."""

from collections.abc import Sequence
from typing import NamedTuple

from ...runtime.cuda import Pointer, TensorSpec
from ...runtime.signature import Shape
from ..common.cuda_planner import Planner, Specs, Weights, get_exceeded_limit, get_input_layout, is_padded
from ..common.names import strip_prefix
from ..gated_ffn.cuda import launch_ffn
from ..separable_dilated_conv.cuda import format_branches, get_exceeded_branch_limit, launch_separable
from ..separable_dilated_conv.signature import Branch
from ..shuffle_attention.cuda import Statistics, launch_gates
from ..shuffle_attention.signature import get_parameter_length

MAX_BRANCHES = 3
WEIGHT_PARTS = ("entry", "esa", "separable", "merge", "ffn_norm", "ffn", "fcb")


class NextBlock(NamedTuple):
    """What a kernel needs to take the statistics of the block that reads its output."""

    entry: Pointer
    statistics: Statistics

    def get_definitions(self) -> dict[str, int]:
        return {"FEEDS_BLOCK": True, "GATE_LENGTH": self.statistics.gate_length}

    def get_arguments(self) -> dict[str, object]:
        return {"entry": self.entry, "statistics": self.statistics.get_arguments()}


def get_exceeded_block_limit(shape: Shape, channel_count: int, branches: Sequence[Branch]) -> str | None:
    if len(branches) > MAX_BRANCHES:
        return f"the CUDA kernels take at most {MAX_BRANCHES} branches, got {len(branches)}"
    return get_exceeded_limit(shape, channel_count) or get_exceeded_branch_limit(branches)


def pack_block(planner: Planner, tensors: Specs, branches: Sequence[Branch]) -> Weights:
    return planner.pack_weights("hfem_pack", {"BRANCHES": format_branches(branches)}, tensors, WEIGHT_PARTS)


def describe_row_statistics(planner: Planner, groups: int, rows: TensorSpec) -> Statistics:
    """Describe a tensor of `hfem_statistics`. All rows are equally long, so each counts as one pixel."""
    size, gate_length = {"height": rows.shape[1], "width": 1}, get_parameter_length(planner.channel_count, groups)
    return Statistics(rows.pointer, rows.strides, gate_length, size, {"height": 1, "width": 1})


def launch_row_statistics(planner: Planner, x: TensorSpec, entry: Pointer, statistics: Statistics) -> None:
    definitions = {"GATE_LENGTH": statistics.gate_length, **get_input_layout(x)}
    grid = planner.height, 1
    planner.launch("hfem_statistics_fwd", definitions, grid, x=x, statistics=statistics.get_arguments(), entry=entry)


class BlockLauncher:
    """Holds the three feature maps that blocks of one size share."""

    def __init__(self, planner: Planner, branches: Sequence[Branch]) -> None:
        self._planner, self._branches = planner, branches
        self.buffers = [planner.allocate_features() for _ in range(3)]

    def launch(
        self,
        parameters: Specs,
        weights: Weights,
        statistics: Statistics,
        *,
        x0: TensorSpec,
        out: TensorSpec,
        first_row: int = 0,
        next_block: NextBlock | None = None,
    ) -> None:
        """`out` may be `x0`. It gets the result's rows from `first_row` on."""
        planner = self._planner
        x, filtered, gate = (buffer.channel_major for buffer in self.buffers)
        x1, x2, _ = (buffer.channels_last for buffer in self.buffers)
        layout = get_input_layout(x0)
        definitions = {**layout, "BRANCHES": format_branches(self._branches)}

        gates = launch_gates(planner, statistics, strip_prefix("esa.attention", parameters))
        esa = {"x0": x0, "esa": weights["esa"], "gates": gates}
        planner.launch("hfem_esa_fwd", definitions, **esa, out=x)
        launch_separable(planner, self._branches, weights["separable"], x=x, out=filtered, gate=gate)
        planner.launch(
            "hfem_merge_fwd", definitions, **esa, filtered=filtered, gate=gate, merge=weights["merge"], out=x1
        )
        launch_ffn(planner, planner.channel_count, weights["ffn"], x=x1, out=x2, norm=weights["ffn_norm"])
        planner.launch(
            "hfem_fcb_fwd",
            {**layout, "OUT_IS_PADDED": is_padded(out), **(next_block.get_definitions() if next_block else {})},
            x2=x2,
            x0=x0,
            out=out,
            first_row=first_row,
            row_count=out.shape[2],
            fcb=weights["fcb"],
            next=next_block.get_arguments() if next_block else {},
        )

"""The CUDA launches of `gated_ffn`, and its stage in a FECAN block."""

from ...runtime.cuda import PlanBuilder, Pointer, TensorSpec
from ...runtime.signature import Shape
from ..common.cuda_planner import Planner, Specs, get_exceeded_limit, get_input_layout, is_padded
from .signature import Options


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    if options.kernel_size != 3:
        return f"the CUDA kernels take a gate with kernel_size 3, got {options.kernel_size}"
    return get_exceeded_limit(shape, shape[1], options.hidden_channels)


def launch_ffn(
    planner: Planner,
    hidden_channels: int,
    weights: Pointer,
    *,
    x: TensorSpec,
    out: TensorSpec,
    norm: Pointer | None = None,
) -> None:
    """With `norm`, compute ffn(norm(x)) + x."""
    definitions = {
        "HIDDEN_CHANNELS": hidden_channels,
        "IN_BLOCK": norm is not None,
        **get_input_layout(x),
        "OUT_IS_PADDED": is_padded(out),
    }
    planner.launch("gated_ffn_fwd", definitions, x=x, out=out, weights=weights, norm=norm or {})


def build_plan(builder: PlanBuilder, tensors: Specs, options: Options, out: TensorSpec) -> None:
    planner = Planner(builder, tensors, tile_channels=options.hidden_channels)
    weights = planner.pack_weights("gated_ffn_pack", {"HIDDEN_CHANNELS": options.hidden_channels}, tensors, ["ffn"])
    launch_ffn(planner, options.hidden_channels, weights["ffn"], x=tensors["x"], out=out)

"""The CUDA launches of `conv2d`, for a network's head: a 3x3 on an image's few colors."""

from ...runtime.cuda import PlanBuilder, Pointer, TensorSpec
from ...runtime.signature import Shape
from ..common.cuda_planner import TYPE_NAMES, Definitions, Planner, Specs, get_exceeded_limit, is_padded
from ..hfem.cuda_stages import NextBlock
from .signature import Options

MAX_COLORS = 4


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    if options.kernel_size != 3 or shape[1] > MAX_COLORS:
        return (
            f"the CUDA kernels take kernel_size 3 and at most {MAX_COLORS} input channels, "
            f"got {options.kernel_size} and {shape[1]}"
        )
    return get_exceeded_limit(shape, options.out_channels)


def launch_head(
    planner: Planner, weights: Pointer, *, image: TensorSpec, out: TensorSpec, next_block: NextBlock | None = None
) -> None:
    definitions: Definitions = {
        "COLORS": image.shape[1],
        "IMAGE": TYPE_NAMES[image.dtype],
        "OUT_IS_PADDED": is_padded(out),
    }
    planner.launch(
        "head_fwd",
        {**definitions, **(next_block.get_definitions() if next_block else {})},
        image=image,
        out=out,
        head=weights,
        next=next_block.get_arguments() if next_block else {},
    )


def build_plan(builder: PlanBuilder, tensors: Specs, options: Options, out: TensorSpec) -> None:
    planner, image = Planner(builder, tensors, channel_count=options.out_channels), tensors["x"]
    weights = planner.pack_weights("head_pack", {"COLORS": image.shape[1]}, tensors, ["head"])
    launch_head(planner, weights["head"], image=image, out=out)

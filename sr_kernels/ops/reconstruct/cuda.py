"""The CUDA launches of `reconstruct`."""

from ...runtime.cuda import PlanBuilder, TensorSpec
from ...runtime.signature import Shape
from ..common.cuda_planner import TYPE_NAMES, Planner, Specs, Weights, get_exceeded_limit, get_input_layout
from ..conv2d.cuda import MAX_COLORS
from .signature import Options

WEIGHT_PARTS = ("head", "upsample")


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    if options.image_channels > MAX_COLORS:
        return f"the CUDA kernels take at most {MAX_COLORS} image channels, got {options.image_channels}"
    return get_exceeded_limit(shape, shape[1], count_subpixels(options))


def count_subpixels(options: Options) -> int:
    return options.image_channels * options.scale**2


def get_definitions(options: Options) -> dict[str, int]:
    return {"COLORS": options.image_channels, "SCALE": options.scale}


def launch_reconstruct(
    planner: Planner, options: Options, weights: Weights, *, deep: TensorSpec, image: TensorSpec, out: TensorSpec
) -> None:
    types = {"IMAGE": TYPE_NAMES[image.dtype], "OUTPUT": TYPE_NAMES[out.dtype]}
    planner.launch(
        "reconstruct_fwd",
        {**get_definitions(options), **types, **get_input_layout(deep)},
        deep=deep,
        image=image,
        out=out,
        head=weights["head"],
        upsample=weights["upsample"],
    )


def build_plan(builder: PlanBuilder, tensors: Specs, options: Options, out: TensorSpec) -> None:
    planner = Planner(builder, tensors, tile_channels=count_subpixels(options))
    weights = planner.pack_weights("reconstruct_pack", get_definitions(options), tensors, WEIGHT_PARTS)
    launch_reconstruct(planner, options, weights, deep=tensors["x"], image=tensors["image"], out=out)

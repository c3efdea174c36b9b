"""A block of IMDN or EIMDN. The stages store their distilled channels to `out`, and attention updates it in place."""

from torch import Tensor

from ...runtime.signature import NamedTensors, Shape
from ...runtime.triton_launcher import LaunchContext
from ...runtime.triton_tiles import (
    check_channel_limit,
)
from ..common.triton_cudnn import apply_epilogue, convert_to_nhwc, convolve_nhwc
from ..coordinate_attention.triton_kernels import launch_attention
from ..ghost_conv.triton_kernels import launch_ghost_modules
from .signature import Options

_STAGE_PREFIXES = tuple(f"stages.{index}." for index in range(4))


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    return check_channel_limit(shape[1])


def launch(context: LaunchContext, tensors: NamedTensors, options: Options, out: Tensor) -> None:
    x = tensors["x"]
    if options.is_ghost:
        launch_ghost_modules(context, tensors, _STAGE_PREFIXES, out)
    else:
        distilled_channels, remainder = x.shape[1] // len(_STAGE_PREFIXES), convert_to_nhwc(context, x, x.dtype)
        for index, prefix in enumerate(_STAGE_PREFIXES):
            remainder = convolve_nhwc(context, remainder, tensors[prefix + "weight"])
            remainder = apply_epilogue(
                context, remainder, bias=tensors[prefix + "bias"], nchw=out,
                distilled_channels=distilled_channels, channel_offset=index * distilled_channels,
            )  # fmt: skip
    launch_attention(context, out, tensors, out, prefix="attention.", is_coordinate=options.is_coordinate, residual=x)

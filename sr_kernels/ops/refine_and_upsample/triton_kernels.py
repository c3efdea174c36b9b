"""The long skip connection, two cuDNN convolutions, and the pixel shuffle fused with the last bias."""

import triton.language as tl
from torch import Tensor

from ...runtime.signature import NamedTensors, Shape
from ...runtime.triton_launcher import LaunchContext, TritonKernel
from ...runtime.triton_tiles import (
    check_channel_limit,
    get_tile_indices,
    load_as_fp32,
    store_cast,
)
from ..common.triton_cudnn import apply_epilogue, convert_to_nhwc, convolve_nhwc
from .signature import Options

_BLOCK_PIXELS, _NUM_WARPS = 128, 4


@TritonKernel
def triton_bias_pixel_shuffle_fwd_kernel(
    subpixels: tl.tensor, bias: tl.tensor, out: tl.tensor,
    pixel_count: tl.int32, width: tl.int32,
    OUT_CHANNELS: tl.constexpr, SCALE: tl.constexpr, BLOCK_PHASES: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    """`subpixels` is NHWC and `out` is NCHW."""
    image, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    x, phase_x = p % width, tl.arange(0, BLOCK_PHASES)[None, :]
    mask = (p < pixel_count) & (phase_x < SCALE)
    for i in range(OUT_CHANNELS * SCALE):  # output channel i // SCALE, vertical phase i % SCALE
        c = i * SCALE + phase_x
        values = load_as_fp32(subpixels + (image * pixel_count + p) * (OUT_CHANNELS * SCALE * SCALE) + c, mask)
        values += load_as_fp32(bias + c, phase_x < SCALE)
        row = ((image * OUT_CHANNELS + i // SCALE) * pixel_count + (p - x)) * SCALE + i % SCALE * width
        store_cast(out + (row + x) * SCALE + phase_x, values, mask)


def get_unsupported_reason(shape: Shape, options: Options) -> str | None:
    return check_channel_limit(shape[1])


def launch(context: LaunchContext, tensors: NamedTensors, options: Options, out: Tensor) -> None:
    x, skip, scale = tensors["x"], tensors["features.skip"], options.scale
    batch_size, _, height, width = x.shape
    t = convert_to_nhwc(context, x, x.dtype, None if options.skips_refine else skip)
    t = convolve_nhwc(context, t, tensors["refine.weight"])
    t = apply_epilogue(context, t, bias=tensors["refine.bias"], nchw=skip, has_residual=options.skips_refine)
    t = convolve_nhwc(context, t, tensors["upsample.weight"])
    triton_bias_pixel_shuffle_fwd_kernel(
        context, batch_size * -(-height * width // _BLOCK_PIXELS), _NUM_WARPS,
        subpixels=t, bias=tensors["upsample.bias"], out=out, pixel_count=height * width, width=width,
        OUT_CHANNELS=out.shape[1], SCALE=scale, BLOCK_PHASES=1 << (scale - 1).bit_length(), BLOCK_PIXELS=_BLOCK_PIXELS,
    )  # fmt: skip

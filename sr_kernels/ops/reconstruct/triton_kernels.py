"""pixel_shuffle(upsample(x + head(image))) + bicubic(image).

Before the shuffle, each of the scale^2 phases of bicubic interpolation is a fixed filter on a 5x5 neighborhood of the
low-resolution image. A program computes all phases of consecutive pixels of one image channel.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...runtime.signature import NamedTensors
from ...runtime.triton_launcher import LaunchContext, TritonKernel
from ...runtime.triton_tiles import get_tile_indices, load_as_fp32, store_cast
from ..conv2d.triton_kernels import launch_conv
from .signature import Options

_BLOCK_PIXELS, _NUM_WARPS = 128, 4


@triton.jit
def _compute_cubic_weight(tap: tl.tensor, phase: tl.tensor, SCALE: tl.constexpr) -> tl.tensor:
    """Return PyTorch's filter weight (a = -0.75) of the pixel at offset `tap` from the one that contains `phase`."""
    d = tl.abs(2 * SCALE * tap + SCALE - 1 - 2 * phase).to(tl.float32) * (0.5 / SCALE)
    near, far = (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) * (d - 2)
    return tl.where(d <= 1, near, tl.where(d < 2, far, 0.0))


@TritonKernel
def triton_pixel_shuffle_bicubic_fwd_kernel(
    subpixels: tl.tensor, image: tl.tensor, out: tl.tensor,
    pixel_count: tl.int32, width: tl.int32,
    SCALE: tl.constexpr, BLOCK_PHASES: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    plane, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    y, x, last_row = p // width, p % width, pixel_count // width - 1
    phase_x = tl.arange(0, BLOCK_PHASES)[None, :]
    mask = (p < pixel_count) & (phase_x < SCALE)
    image += plane * pixel_count
    rows = ()  # type: tuple[tl.tensor, ...]
    for dy in tl.static_range(-2, 3):
        row = tl.zeros((BLOCK_PIXELS, BLOCK_PHASES), tl.float32)
        for dx in tl.static_range(-2, 3):
            tap = tl.minimum(tl.maximum(y + dy, 0), last_row) * width + tl.minimum(tl.maximum(x + dx, 0), width - 1)
            row += tl.load(image + tap + 0 * phase_x).to(tl.float32) * _compute_cubic_weight(dx, phase_x, SCALE)
        rows += (row,)
    for phase_y in range(SCALE):
        values = load_as_fp32(subpixels + ((plane * SCALE + phase_y) * SCALE + phase_x) * pixel_count + p, mask)
        for dy in tl.static_range(-2, 3):
            values += rows[dy + 2] * _compute_cubic_weight(dy, phase_y + 0 * phase_x, SCALE)
        pointers = out + ((plane * pixel_count + (p - x)) * SCALE + phase_y * width + x) * SCALE + phase_x
        store_cast(pointers, values, mask)


def launch(context: LaunchContext, tensors: NamedTensors, options: Options, out: Tensor) -> None:
    x, image, scale = tensors["x"], tensors["image"], options.scale
    batch_size, image_channels, height, width = image.shape
    features = launch_conv(context, image, tensors, "head", torch.empty_like(x), "add", x)
    subpixels = x.new_empty((batch_size, image_channels * scale**2, height, width))
    launch_conv(context, features, tensors, "upsample", subpixels)
    triton_pixel_shuffle_bicubic_fwd_kernel(
        context, batch_size * image_channels * -(-height * width // _BLOCK_PIXELS), _NUM_WARPS,
        subpixels=subpixels, image=image, out=out, pixel_count=height * width, width=width,
        SCALE=scale, BLOCK_PHASES=1 << (scale - 1).bit_length(), BLOCK_PIXELS=_BLOCK_PIXELS,
    )  # fmt: skip

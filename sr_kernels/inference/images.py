"""Upscaling PIL images, NumPy arrays, tensors and decoded files."""

import io
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from ..imaging.color import requires_cicp
from ..imaging.decoded import DecodedImage, Frame, ImageHeader
from ..imaging.diagnostics import warn_about_source
from ..imaging.encoding import encode_image
from ..imaging.reading import PillowReader
from ..imaging.samples import convert_to_uint8
from ..models.strips import enumerate_strips
from . import memory
from .tensors import DTYPE_MAX, MAX_TRANSPARENT_ALPHA, inpaint_transparent_pixels, iter_bicubic_strips, upscale_batch

ImageT = TypeVar("ImageT", Image.Image, NDArray[Any], Tensor)

_MAX_FLOAT_MAGNITUDE = 2  # allows for a filter's overshoot, and rejects 0-255 values, which would saturate


def upscale(image: ImageT, model: nn.Module) -> ImageT:
    """Upscale an image on the model's device, and return the same type with the same dtype.

    Arrays are (H, W) or (H, W, C); tensors are (H, W), (C, H, W) or (N, C, H, W). The channels are gray, gray and
    alpha, RGB or RGBA. Values are uint8, uint16, or floats in [0, 1], and the output is clamped to that range.
    A PIL image has its EXIF orientation applied, and keeps its frames, color profile and physical size.
    Raises MemoryError before running the model if the estimated peak exceeds the free memory, and
    FloatingPointError if the model's output contains NaN or infinity.
    """
    if isinstance(image, Image.Image):
        return _upscale_pil(image, model)
    if isinstance(image, np.ndarray):
        return _upscale_array(image, model)
    if isinstance(image, Tensor):
        return _upscale_tensor(image, model, torch.contiguous_format)
    raise TypeError(f"expected a PIL image, a NumPy array or a tensor, but got {type(image).__name__}")


def estimate_file_bytes(header: ImageHeader, model: nn.Module) -> memory.BytesByDevice:
    return memory.estimate_peak_bytes(
        model, header.size, header.channel_count * header.dtype.itemsize, frame_count=header.frame_count
    )


def upscale_decoded_image(decoded: DecodedImage, model: nn.Module) -> DecodedImage:
    """Upscale each frame. Raises FloatingPointError if the model's output is not finite."""
    return decoded._replace(frames=[_upscale_frame(frame, model) for frame in decoded.frames])


def _upscale_frame(frame: Frame, model: nn.Module) -> Frame:
    pixels = frame.pixels
    upscale_pixels = _upscale_unbounded if pixels.dtype.kind == "f" else _upscale_array
    output = upscale_pixels(pixels, model)
    info = frame.info.copy()
    if "dpi" in info:
        info["dpi"] = tuple(float(dots) * len(output) / len(pixels) for dots in info["dpi"])
    return Frame(output, info)


def _upscale_unbounded(pixels: NDArray[Any], model: nn.Module) -> NDArray[Any]:
    """Run the model on `pixels` clipped to [0, 1], its training range, and add the bicubic upsampling of the excess."""
    if not np.isfinite(pixels).all():
        raise ValueError("the image contains NaN or infinity, which the model would spread over the whole output")
    output = _upscale_array(clipped := pixels.clip(0, 1), model)
    if (pixels != clipped).any():
        value_range = f"{pixels.min():.3g} to {pixels.max():.3g}"
        warn_about_source(f"values range from {value_range}; their part beyond 0 to 1 was only interpolated")
        excess = torch.from_numpy(np.atleast_3d(pixels - clipped)).permute(2, 0, 1)[None].double()
        channel_count, has_alpha = excess.shape[1], excess.shape[1] % 2 == 0
        if has_alpha:  # the inpainted channels are for visible pixels, and the original ones for transparent pixels
            visible = torch.from_numpy(pixels[None, None, :, :, -1] > 0)
            excess = torch.cat([inpaint_transparent_pixels(excess[:, :-1], visible), excess[:, -1:], excess], 1)
        for rows, strip in enumerate_strips(iter_bicubic_strips(excess, *output.shape[:2])):
            destination, values = np.atleast_3d(output)[rows], strip[0].permute(1, 2, 0).numpy()
            is_hidden = has_alpha & (destination[..., -1:] <= MAX_TRANSPARENT_ALPHA)
            destination += np.where(is_hidden, values[..., -channel_count:], values[..., :channel_count])
    return output


def _upscale_pil(image: Image.Image, model: nn.Module) -> Image.Image:
    reader = PillowReader(image)
    if not reader.header.allows_8_bits and reader.header.channel_count > 1:
        raise ValueError(
            "a PIL image supports 16 bits only for gray without alpha; use upscale_files, or pass a uint16 array"
        )
    memory.check_free_memory(estimate_file_bytes(reader.header, model), reader.header.size)
    decoded = reader.read().drop_metadata("gps").drop_metadata("bit_depth")
    if requires_cicp(decoded.frames[0].info):
        raise ValueError("Pillow would save this image's HDR or CICP-only color space as sRGB; use upscale_files")
    if reader.header.allows_8_bits:  # Pillow opens a 10-bit AVIF or HEIC in an 8-bit mode, which the output keeps
        decoded = decoded._replace(frames=[Frame(convert_to_uint8(pixels), info) for pixels, info in decoded.frames])
    decoded = upscale_decoded_image(decoded, model)
    if len(decoded.frames) > 1:  # only an image that Pillow has opened can have frames
        encode_image(decoded, buffer := io.BytesIO(), "TIFF" if decoded.loop_count is None else "PNG")
        return Image.open(buffer)
    output = Image.fromarray(decoded.frames[0].pixels)
    output.info = decoded.frames[0].info
    return output


def _upscale_array(image: NDArray[Any], model: nn.Module) -> NDArray[Any]:
    if image.ndim not in (2, 3) or (image.ndim == 3 and not 1 <= image.shape[2] <= 4):
        raise ValueError(f"an array must be (H, W) or (H, W, C) with 1 to 4 channels, but is {image.shape}")
    tensor = torch.from_numpy(np.array(np.atleast_3d(image), dtype=image.dtype.newbyteorder("="), order="C"))
    output = _upscale_tensor(tensor.permute(2, 0, 1), model, torch.channels_last).permute(1, 2, 0).numpy()
    return output if image.ndim == 3 else output[:, :, 0]


def _upscale_tensor(image: Tensor, model: nn.Module, memory_format: torch.memory_format) -> Tensor:
    if image.dim() in (2, 3):
        return _upscale_tensor(image[None], model, memory_format)[0]
    if image.dim() != 4 or not 1 <= image.shape[1] <= 4:
        raise ValueError(f"a tensor must have 1 to 4 channels before its height and width, but is {tuple(image.shape)}")
    if not image.is_floating_point() and image.dtype not in DTYPE_MAX:
        raise TypeError(f"an image must be uint8, uint16 or floating point, but is {image.dtype}")
    batch_size, channel_count, height, width = image.shape
    if not height or not width:
        raise ValueError(f"an image must have at least one pixel, but is {width}x{height}")
    required_bytes = memory.estimate_peak_bytes(
        model, (width, height), channel_count * image.element_size(), batch_size
    )
    memory.check_free_memory(required_bytes, (width, height))
    if image.is_floating_point() and not (image.abs() <= _MAX_FLOAT_MAGNITUDE).all():  # NaN fails too
        raise ValueError(f"a floating-point image must be in [0, 1], but this one reaches {image.abs().max():.4g}")
    return upscale_batch(image, model, memory_format)

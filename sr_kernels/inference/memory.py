"""Peak memory estimates from an image's size, and checks against free memory. docs/commands.md gives the figures."""

import torch
from torch import nn

from ..models import Network
from .free_memory import get_free_bytes

BytesByDevice = dict[torch.device, int]

HOST = torch.device("cpu")
_MAX_UNCHECKED_BYTES = 2**27
_OUTPUT_COPY_FACTOR = 2.5  # the output array, and an encoder's copy with four samples per pixel
_NORMALIZED_INPUT_BYTES_PER_PIXEL = 32  # the input in float32, before and after inpainting


def estimate_peak_bytes(
    model: nn.Module, size: tuple[int, int], bytes_per_pixel: int, batch_size: int = 1, frame_count: int = 1
) -> BytesByDevice:
    """Estimate the peak bytes on each device to upscale images of `size` (width, height) in the dtype of `model`."""
    if not isinstance(model, Network):
        return {}
    width, height = size
    pixel_count, device = batch_size * width * height, next(model.parameters()).device
    input_bytes = frame_count * pixel_count * bytes_per_pixel
    output_bytes = input_bytes * model.scale**2
    model_bytes = batch_size * model.estimate_peak_bytes(width, height)
    model_bytes += pixel_count * _NORMALIZED_INPUT_BYTES_PER_PIXEL
    encoding_bytes = int(_OUTPUT_COPY_FACTOR * output_bytes)
    if device.type != "cpu":
        # One frame of the output is assembled on the device.
        return {device: model_bytes + output_bytes // frame_count, HOST: input_bytes + encoding_bytes}
    return {HOST: input_bytes + max(model_bytes + output_bytes, encoding_bytes)}


def check_free_memory(
    required_bytes: BytesByDevice, size: tuple[int, int], free_bytes: BytesByDevice | None = None
) -> None:
    """Raise MemoryError if `required_bytes` exceeds `free_bytes`, which defaults to the memory that is free now."""
    for device, required in required_bytes.items():
        if required <= _MAX_UNCHECKED_BYTES:
            continue
        if required > (free := free_bytes[device] if free_bytes else get_free_bytes(device)):
            resource = f"memory on {device}" if device.type == "cuda" else "memory"
            raise MemoryError(
                f"{size[0]}x{size[1]} pixels need {required / 1e9:.1f} GB of {resource}, "
                f"and {free / 1e9:.1f} GB are free"
            )

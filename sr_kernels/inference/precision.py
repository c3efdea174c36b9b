"""Which dtype the model runs in for each image file, and the float32 retry after a float16 overflow."""

import copy
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ..imaging.decoded import DecodedImage
from ..models import Network
from .images import upscale_decoded_image

_MIN_TENSOR_CORE_CAPABILITY = (7, 0)


class PrecisionPolicy(NamedTuple):
    """`model` upscales every image, except that `float16_model`, if set, is tried first for 8-bit images."""

    model: Network
    float16_model: Network | None = None

    def select_model(self, image_dtype: np.dtype[Any]) -> Network:
        """float16 has 11 significant bits, which is enough for 8-bit images only."""
        return self.float16_model if self.float16_model is not None and image_dtype == np.uint8 else self.model


def has_fast_float16(device: torch.device) -> bool:
    """Return whether `device` is a GPU with tensor cores, which cuDNN uses for float16 where the kernels cannot run."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= _MIN_TENSOR_CORE_CAPABILITY


def create_precision_policy(model: Network, device: torch.device, dtype: torch.dtype | None) -> PrecisionPolicy:
    """Move `model` to `device` and to `dtype`. If `dtype` is None, use float32, and float16 where that is faster."""
    model.to(device, dtype or torch.float32)
    if dtype is None and has_fast_float16(device):
        # A copy, because converting the weights back to float32 for a retry would not undo their rounding.
        return PrecisionPolicy(model, copy.deepcopy(model).half())
    return PrecisionPolicy(model)


def upscale_with_retry(image: DecodedImage, policy: PrecisionPolicy, source: Path) -> DecodedImage:
    """Upscale `image`, and repeat all its frames with `policy.model` if a float16 output is not finite.

    Raises FloatingPointError if the output of `policy.model` is not finite, and MemoryError if an attempt does not fit.
    """
    model = policy.select_model(np.result_type(*{frame.pixels.dtype for frame in image.frames}))
    try:
        return upscale_decoded_image(image, model)
    except FloatingPointError:
        if model is policy.model:
            raise
    # The retry is outside the `except` block, whose traceback would keep the float16 tensors allocated.
    try:
        output = upscale_decoded_image(image, policy.model)
    except MemoryError as error:
        raise MemoryError(f"the float16 output is not finite, and a float32 retry does not fit: {error}") from None
    warnings.warn(f"{source}: the float16 output was not finite, so the image was upscaled in float32", stacklevel=2)
    return output

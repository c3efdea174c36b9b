"""The PyTorch code that specifies `bicubic`."""

import torch.nn.functional as F
from torch import Tensor


def upsample_bicubic(image: Tensor, scale: int) -> Tensor:
    # With `scale_factor`, torch.export would derive the size in floating point, and reject named dynamic sizes.
    return F.interpolate(image, size=(image.shape[-2] * scale, image.shape[-1] * scale), mode="bicubic")

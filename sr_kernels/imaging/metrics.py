"""PSNR and SSIM as super-resolution papers report them: on luma, without the border."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .resize import UInt8Image

SSIM_WINDOW_SIZE = 11

Float64Array = NDArray[np.float64]


def psnr(image: UInt8Image, reference: UInt8Image, border: int = 0) -> float:
    """Peak signal-to-noise ratio in dB between two 8-bit (H, W, 3) images; infinite if their lumas are equal."""
    x, y = _extract_lumas(image, reference, border, min_size=1)
    mse = np.mean((x - y) ** 2)
    return 10 * math.log10(255**2 / mse) if mse else math.inf


def ssim(image: UInt8Image, reference: UInt8Image, border: int = 0) -> float:
    """Structural similarity of two 8-bit (H, W, 3) images, with an 11x11 Gaussian window of sigma 1.5."""
    x, y = _extract_lumas(image, reference, border, min_size=SSIM_WINDOW_SIZE)
    mean_x, mean_y = _apply_gaussian_window(x), _apply_gaussian_window(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = _apply_gaussian_window(x * y) - product, _apply_gaussian_window(x * x + y * y) - squares
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    return float(np.mean((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))))


def _extract_lumas(image: UInt8Image, reference: UInt8Image, border: int, min_size: int) -> list[Float64Array]:
    if image.shape != reference.shape or reference.shape[2:] != (3,) or not image.dtype == reference.dtype == np.uint8:
        raise ValueError(f"expected two uint8 RGB images of equal shape, but got {image.shape} and {reference.shape}")
    height, width, _ = reference.shape
    if min(height, width) < min_size + 2 * border:
        raise ValueError(f"{width}x{height} is too small to score; each side needs {min_size + 2 * border} pixels")
    interior = np.s_[border : height - border, border : width - border]
    return [16 + rgb[interior] @ np.array([65.481, 128.553, 24.966]) / 255 for rgb in (image, reference)]


def _apply_gaussian_window(x: Float64Array) -> Float64Array:
    window = np.exp(-((np.arange(SSIM_WINDOW_SIZE) - SSIM_WINDOW_SIZE // 2) ** 2) / (2 * 1.5**2))
    for axis in (0, 1):
        x = sliding_window_view(x, SSIM_WINDOW_SIZE, axis) @ (window / window.sum())
    return x

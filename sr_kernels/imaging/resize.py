"""MATLAB's bicubic `imresize`, which generated the inputs behind published super-resolution scores."""

import math

import numpy as np
from numpy.typing import NDArray

UInt8Image = NDArray[np.uint8]


def imresize(image: UInt8Image, height: int, width: int) -> UInt8Image:
    """Resize an 8-bit (H, W) or (H, W, C) image: cubic with a = -0.5, antialiased, mirrored at the borders.

    The height is resized first and each pass is rounded half up, as in MATLAB. Either detail changes the result.
    """
    return np.ascontiguousarray(_resize_rows(_resize_rows(image, height).swapaxes(0, 1), width).swapaxes(0, 1))


def upsample_bicubic(image: UInt8Image, scale: int) -> UInt8Image:
    """Upsample by `scale` with `imresize`: the bicubic baseline of the papers."""
    return imresize(image, image.shape[0] * scale, image.shape[1] * scale)


def make_pair(image: UInt8Image, scale: int) -> tuple[UInt8Image, UInt8Image]:
    """Return `image` downsampled by `scale`, and `image` cropped to exactly `scale` times that size."""
    height, width = image.shape[0] // scale, image.shape[1] // scale
    if not height or not width:
        raise ValueError(f"an image of {image.shape[1]}x{image.shape[0]} is too small to downsample by {scale}")
    hr_image = image[: height * scale, : width * scale]
    return imresize(hr_image, height, width), hr_image


def _evaluate_cubic_kernel(distance: NDArray[np.float64]) -> NDArray[np.float64]:
    x = np.abs(distance)
    return np.select([x <= 1, x <= 2], [1.5 * x**3 - 2.5 * x**2 + 1, -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2])


def _resize_rows(image: UInt8Image, row_count: int) -> UInt8Image:
    input_row_count = len(image)
    scale = row_count / input_row_count
    kernel_scale = min(scale, 1)  # downsampling widens the kernel for antialiasing
    # Coordinates are one-based as in MATLAB, so that ties at scale 3 round the same way.
    centers = np.arange(1, row_count + 1)[:, None] / scale + 0.5 * (1 - 1 / scale)
    taps = np.floor(centers - 2 / kernel_scale) + np.arange(math.ceil(4 / kernel_scale) + 2)
    weights = kernel_scale * _evaluate_cubic_kernel(kernel_scale * (centers - taps))
    weights /= weights.sum(axis=1, keepdims=True)
    mirrored = np.concatenate([np.arange(input_row_count), np.arange(input_row_count)[::-1]])
    source_indices = mirrored[(taps.astype(np.int64) - 1) % (2 * input_row_count)]
    flat = image.reshape(input_row_count, -1)
    accumulator = np.zeros((row_count, flat.shape[1]))
    for source_index, weight in zip(source_indices.T, weights.T, strict=True):
        accumulator += flat[source_index] * weight[:, None]
    return np.floor(accumulator + 0.5).clip(0, 255).astype(np.uint8).reshape(row_count, *image.shape[1:])

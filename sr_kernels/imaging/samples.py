"""Conversions between the sample values that files store and full-range, straight-alpha pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def get_max_value(samples: NDArray[Any]) -> int:
    return 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max


def expand_to_full_range(samples: NDArray[Any], bit_depth: int) -> NDArray[Any]:
    """Scale integers of `bit_depth` bits to the range of their dtype."""
    if samples.dtype.kind == "f" or bit_depth >= 8 * samples.itemsize:
        return samples
    table = np.linspace(0, get_max_value(samples), 2**bit_depth).round().astype(samples.dtype)
    return table[samples]


def reduce_to_bit_depth(samples: NDArray[Any], bit_depth: int) -> NDArray[Any]:
    """The inverse of `expand_to_full_range`."""
    return np.linspace(0, 2**bit_depth - 1, get_max_value(samples) + 1).round().astype(samples.dtype)[samples]


def convert_to_uint8(samples: NDArray[Any]) -> NDArray[Any]:
    return samples if samples.dtype == np.uint8 else reduce_to_bit_depth(samples, 8).astype(np.uint8)


def unpremultiply(color: NDArray[Any], alpha: NDArray[Any]) -> NDArray[Any]:
    max_value = get_max_value(color)
    straight = color / np.where(alpha > 0, alpha / max_value, 1)
    return (straight.round().clip(0, max_value) if max_value > 1 else straight).astype(color.dtype)

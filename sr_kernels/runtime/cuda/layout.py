"""The properties of an image's layout that select a compiled kernel."""

from collections.abc import Sequence
from math import gcd

from torch import Tensor

from .plan import TensorSpec

MAX_ALIGNMENT = 16  # bytes of the widest vector access
MAX_VECTOR_WIDTH = 8  # 16-bit elements of that access


def get_alignment(tensor: Tensor) -> int:
    return gcd(tensor.data_ptr(), MAX_ALIGNMENT)


def _get_strides_and_alignment(x: TensorSpec | Tensor) -> tuple[Sequence[int], int]:
    return (x.strides, x.alignment) if isinstance(x, TensorSpec) else (x.stride(), get_alignment(x))


def get_vector_width(x: TensorSpec | Tensor) -> int:
    """Return how many channels of the 16-bit (N, C, H, W) tensor `x` one aligned access can cover: 8, 4, 2 or 1."""
    strides, alignment = _get_strides_and_alignment(x)
    if strides[1] != 1:
        return 1
    shape = x.shape
    return gcd(alignment // x.dtype.itemsize, *[strides[axis] for axis in (0, 2, 3) if shape[axis] > 1])


def has_aligned_planes(x: TensorSpec | Tensor) -> bool:
    """Return True if each plane of the 16-bit tensor `x` is dense, with rows that start and end on 16 bytes."""
    strides, alignment = _get_strides_and_alignment(x)
    is_dense = strides[3] == 1 and strides[2] == x.shape[3]
    return is_dense and alignment == MAX_ALIGNMENT and gcd(*strides[:3]) % MAX_VECTOR_WIDTH == 0


def get_variant(x: TensorSpec | Tensor) -> tuple[int, bool, bool]:
    """Return the vector width, whether the channel stride is 1, and `has_aligned_planes(x)`."""
    return get_vector_width(x), _get_strides_and_alignment(x)[0][1] == 1, has_aligned_planes(x)


def arrange_like(small: Tensor, x: Tensor) -> Tensor:
    """Return a copy of `small` with the vector width and unit channel stride, or lack of it, that `x` has.

    The variants are equal if the caller gives `small` a width that is a multiple of 8 exactly when `x` has aligned
    planes.
    """
    vector_width, is_channels_last, _ = get_variant(x)
    batch_size, channel_count, height, width = small.shape
    if is_channels_last:
        pixel_stride = channel_count + -channel_count % vector_width
        strides = (height * width * pixel_stride, 1, width * pixel_stride, pixel_stride)
        offset = vector_width % MAX_VECTOR_WIDTH  # so that the address rules out a wider vector
    else:
        plane_stride = max(height * width, 2)
        strides, offset = (channel_count * plane_stride, plane_stride, width, 1), 0
    storage = small.new_zeros(offset + batch_size * strides[0])
    return storage.as_strided(small.shape, strides, offset).copy_(small)

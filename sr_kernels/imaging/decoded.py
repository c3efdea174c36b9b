"""The in-memory representation of an image file: its header, frames and metadata."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

COLOR_SPACE_KEYS = ("icc_profile", "gamma", "chromaticity", "srgb", "cicp")


class ImageHeader(NamedTuple):
    """The properties of a file that are known before decoding. If frames differ, each field is the maximum."""

    format: str
    size: tuple[int, int]  # width and height, as stored
    channel_count: int
    dtype: np.dtype[Any]
    frame_count: int
    is_animated: bool
    bit_depth: int | None = None  # of the file's samples, if known; they are scaled to the range of `dtype`

    @property
    def allows_8_bits(self) -> bool:
        """Whether 8 bits may be used on request. Encoders pick 10 bits for ordinary photos, to compress them better."""
        return self.dtype == np.uint8 or self.format in ("AVIF", "HEIF")


class Frame(NamedTuple):
    """Pixels with the EXIF orientation applied: (H, W) for gray, or (H, W, C) for gray and alpha, RGB or RGBA.

    `info` may contain the COLOR_SPACE_KEYS, `bit_depth`, `dpi`, `duration` and `gps` (the EXIF GPS tags).
    """

    pixels: NDArray[Any]
    info: dict[Any, Any]

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def is_gray(self) -> bool:
        return self.pixels.shape[2:] < (3,)

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2:] in ((2,), (4,))


class DecodedImage(NamedTuple):
    frames: list[Frame]
    loop_count: int | None = None  # total iterations of an animation, 0 for infinite; None if not animated

    def drop_metadata(self, key: str) -> "DecodedImage":
        frames = [Frame(pixels, {k: v for k, v in info.items() if k != key}) for pixels, info in self.frames]
        return self._replace(frames=frames)


class ImageReader(Protocol):
    header: ImageHeader

    def read(self) -> DecodedImage: ...

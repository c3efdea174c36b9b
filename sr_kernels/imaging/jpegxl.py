"""JPEG XL through imagecodecs, which handles only pixels, so the header (ISO/IEC 18181-1) is parsed here."""

from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag

from . import color
from .boxes import find_box, iter_boxes
from .decoded import DecodedImage, ImageHeader
from .metadata import build_frame, parse_exif, read_dpi
from .samples import expand_to_full_range, unpremultiply

_ASPECT_RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_WHITE_POINTS = {1: color.CHROMATICITIES[1][:2], 10: (1 / 3, 1 / 3), 11: color.CHROMATICITIES[11][:2]}
_CICP_PRIMARIES = {1: 1, 9: 9, 11: 12}  # by JPEG XL's code, with a D65 white point
_CUSTOM = 2
_MAX_HEADER_BYTES = 4096


class _BitReader:
    def __init__(self, data: bytes) -> None:
        self._bits, self._bit_count, self.position = int.from_bytes(data, "little"), 8 * len(data), 0

    def read(self, bit_count: int = 1) -> int:
        self.position += bit_count
        if self.position > self._bit_count:
            raise ValueError("the JPEG XL header is truncated")
        return (self._bits >> (self.position - bit_count)) % 2**bit_count

    def read_u32(self, *choices: int | tuple[int, int]) -> int:
        """Read a 2-bit selector of one of `choices`: a constant, or an offset and the number of bits to add to it."""
        choice = choices[self.read(2)]
        return choice if isinstance(choice, int) else choice[0] + self.read(choice[1])

    def read_enum(self) -> int:
        return self.read_u32(0, 1, (2, 4), (18, 6))

    def read_size(self) -> tuple[int, int]:
        is_small = self.read()

        def read_side() -> int:
            return 8 * (1 + self.read(5)) if is_small else self.read_u32((1, 9), (1, 13), (1, 18), (1, 30))

        height, ratio = read_side(), _ASPECT_RATIOS[self.read(3)]
        return height * ratio[0] // ratio[1] if ratio else read_side(), height

    def skip_preview_size(self) -> None:
        choices = (16, 32, (1, 5), (33, 9)) if self.read() else ((1, 6), (65, 8), (321, 10), (1345, 12))
        self.read_u32(*choices)
        if not self.read(3):
            self.read_u32(*choices)

    def read_sample_type(self) -> tuple[int, np.dtype[Any]]:
        """Return the bit depth, and the dtype that imagecodecs decodes it to."""
        if not self.read():
            bit_depth = self.read_u32(8, 10, 12, (1, 6))
            return bit_depth, np.dtype("u1" if bit_depth <= 8 else "u2" if bit_depth <= 16 else "f4")
        bit_depth, _ = self.read_u32(32, 16, 24, (1, 6)), self.read(4)
        return bit_depth, np.dtype("f2" if bit_depth == 16 else "f4")

    def read_coordinates(self, count: int) -> tuple[float, ...]:
        values = [self.read_u32((0, 19), (2**19, 19), (2**20, 20), (2**21, 21)) for _ in range(count)]
        return tuple((-(value + 1) // 2 if value % 2 else value // 2) / 1e6 for value in values)


class _ColorEncoding(NamedTuple):
    is_gray: bool
    info: dict[str, Any]
    linear_transfer_position: int | None = None  # of the 4 bits that hold the transfer function, if it is linear


class _Metadata(NamedTuple):
    size: tuple[int, int]
    orientation: int = 1
    bit_depth: int = 8
    dtype: np.dtype[Any] = np.dtype(np.uint8)
    has_alpha: bool = False
    is_premultiplied: bool = False
    color_encoding: _ColorEncoding = _ColorEncoding(False, {})


def _parse_metadata(data: memoryview) -> _Metadata:
    if bytes(data[:2]) != b"\xff\x0a":
        parts = [payload[4 * (kind == b"jxlp") :] for kind, payload in iter_boxes(data) if kind in (b"jxlc", b"jxlp")]
        data = memoryview(b"".join(part[:_MAX_HEADER_BYTES] for part in parts))
    bits = _BitReader(bytes(data[2:_MAX_HEADER_BYTES]))
    size, orientation = bits.read_size(), 1
    if bits.read():  # all_default
        return _Metadata(size)
    if bits.read():  # extra_fields
        orientation = 1 + bits.read(3)
        if bits.read():  # have_intrinsic_size
            bits.read_size()
        if bits.read():
            bits.skip_preview_size()
        if bits.read():
            raise ValueError("an animated JPEG XL is not supported, because imagecodecs does not report its timing")
    (bit_depth, dtype), _ = bits.read_sample_type(), bits.read()
    extra_channel_count, is_premultiplied = bits.read_u32(0, 1, (2, 4), (1, 12)), False
    has_custom_channel = extra_channel_count and not bits.read()
    if extra_channel_count > 1 or (has_custom_channel and bits.read_enum()):
        raise ValueError("a JPEG XL with channels other than color and alpha, such as CMYK, is not supported")
    if has_custom_channel:
        bits.read_sample_type()
        bits.read_u32(0, 3, 4, (1, 3))  # dim_shift
        bits.read(8 * bits.read_u32(0, (0, 4), (16, 5), (48, 10)))  # the channel's name
        is_premultiplied = bool(bits.read())
    bits.read()  # xyb_encoded
    has_alpha = extra_channel_count == 1
    return _Metadata(size, orientation, bit_depth, dtype, has_alpha, is_premultiplied, _parse_color_encoding(bits))


def _parse_color_encoding(bits: _BitReader) -> _ColorEncoding:
    if bits.read():  # all_default
        return _ColorEncoding(False, {})
    has_icc_profile, color_space = bits.read(), bits.read_enum()
    if has_icc_profile or color_space > 1:
        raise ValueError(
            "imagecodecs cannot read this JPEG XL's ICC profile, so its colors would change; convert it with djxl"
        )
    is_gray, white_point = color_space == 1, bits.read_enum()
    white = bits.read_coordinates(2) if white_point == _CUSTOM else _WHITE_POINTS[white_point]
    primaries = _CICP_PRIMARIES.get(1 if is_gray else bits.read_enum())
    chromaticities = (*white, *(color.CHROMATICITIES[primaries][2:] if primaries else bits.read_coordinates(6)))
    if bits.read():  # have_gamma
        exponent = 1e7 / bits.read(24)
        return _ColorEncoding(is_gray, {"icc_profile": color.create_profile(chromaticities, lambda v: v**exponent)})
    transfer = bits.read_enum()
    if primaries and white_point == 1:
        position = bits.position - 4 if transfer == color.LINEAR_TRANSFER else None
        return _ColorEncoding(is_gray, color.resolve_cicp(primaries, transfer), position)
    if transfer not in color.TRANSFER_CURVES:
        raise ValueError(f"a JPEG XL with custom primaries and transfer function {transfer} is not supported")
    profile = color.create_profile(chromaticities, color.TRANSFER_CURVES[transfer])
    return _ColorEncoding(is_gray, {"icc_profile": profile})


def reconstruct_jpeg(data: bytes) -> bytes | bytearray | None:
    """Return the original of a losslessly recompressed JPEG, with its metadata, or None for any other JPEG XL."""
    return imagecodecs.jpegxl_decode_jpeg(data, numthreads=1) if find_box(memoryview(data), b"jbrd") else None


class JpegXlReader:
    def __init__(self, data: bytes) -> None:
        self._data, self._metadata = data, (metadata := _parse_metadata(memoryview(data)))
        channel_count = (1 if metadata.color_encoding.is_gray else 3) + metadata.has_alpha
        self.header = ImageHeader("JPEGXL", metadata.size, channel_count, metadata.dtype, 1, False, metadata.bit_depth)

    def read(self) -> DecodedImage:
        metadata, exif = self._metadata, self._read_exif()
        pixels = expand_to_full_range(imagecodecs.jpegxl_decode(self._data, keeporientation=True), metadata.bit_depth)
        if metadata.is_premultiplied:
            pixels[..., :-1] = unpremultiply(pixels[..., :-1], pixels[..., -1:])
        exif[Tag.Orientation] = metadata.orientation  # the codestream's overrides that of EXIF
        info = metadata.color_encoding.info | {"dpi": read_dpi(exif), "bit_depth": metadata.bit_depth}
        return DecodedImage([build_frame(pixels, info, exif)])

    def _read_exif(self) -> Image.Exif:
        for box_type, payload in iter_boxes(memoryview(b"" if self._data[:2] == b"\xff\x0a" else self._data)):
            if box_type == b"Exif" or (box_type == b"brob" and bytes(payload[:4]) == b"Exif"):
                content = bytes(payload if box_type == b"Exif" else imagecodecs.brotli_decode(bytes(payload[4:])))
                return parse_exif(content[4 + int.from_bytes(content[:4]) :])
        return Image.Exif()


def encode_jpegxl(pixels: NDArray[Any], quality: int | None) -> bytearray:
    """Encode sRGB `pixels` in a container, losslessly unless `quality` is given."""
    options = {"lossless": True} if quality is None else {"level": quality, "lossless": False}
    data = bytearray(imagecodecs.jpegxl_encode(pixels, effort=3, usecontainer=True, planar=False, **options))
    position = _parse_metadata(memoryview(bytes(data))).color_encoding.linear_transfer_position
    if position is not None and pixels.dtype.kind == "u":
        # imagecodecs declares some pixel types linear. A lossless file stores the values as given.
        if quality is not None:
            raise ValueError(f"imagecodecs can write this {pixels.dtype} image as JPEG XL only without a quality")
        offset = data.index(b"\xff\x0a") + 2 + position // 8
        flipped_bits = ((color.LINEAR_TRANSFER - 2) ^ (color.SRGB_TRANSFER - 2)) << position % 8
        data[offset : offset + 2] = (int.from_bytes(data[offset : offset + 2], "little") ^ flipped_bits).to_bytes(
            2, "little"
        )
    return data

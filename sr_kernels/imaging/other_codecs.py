"""Radiance HDR, JPEG XR, JPEG-LS, and 12-bit and lossless JPEG, which imagecodecs decodes and Pillow does not."""

import io
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag

from .decoded import DecodedImage, ImageHeader
from .metadata import build_frame, parse_exif, read_dpi
from .samples import expand_to_full_range

_JPEG_LS_FRAME_MARKER = 0xF7
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA, _JPEG_LS_FRAME_MARKER)
_JXR_PIXEL_FORMAT, _JXR_TRANSFORMATION, _JXR_X_RESOLUTION, _JXR_Y_RESOLUTION = 0xBC01, 0xBC02, 0xBC82, 0xBC83
_JXR_EXTENT_TAGS = ((0xBCC0, 0xBCC1), (0xBCC2, 0xBCC3))  # the offset and byte count of the image, and of its alpha
_JXR_ORIENTATIONS = (1, 4, 2, 3, 6, 7, 5, 8)  # the EXIF orientation of each JPEG XR transformation
# The last byte of a pixel format's GUID, for packed, premultiplied, fixed-point, CMYK and n-channel samples.
_JXR_UNSUPPORTED_FORMATS = (0x05, 0x09, 0x0A, 0x10, 0x14, 0x17, 0x1A, 0x1C, *range(0x1F, 0x3A))
_JXR_GUID_PREFIX = b"\x24\xc3\xdd\x6f"


class EagerReader:
    """Decodes on construction, because imagecodecs has no function that reads only a header."""

    def __init__(self, image_format: str, pixels: NDArray[Any], info: dict[str, Any], exif: Image.Exif) -> None:
        self._frame, channel_count = build_frame(pixels, info, exif), np.atleast_3d(pixels).shape[2]
        self.header = ImageHeader(image_format, self._frame.size, channel_count, pixels.dtype, 1, False)

    def read(self) -> DecodedImage:
        return DecodedImage([self._frame])


def open_radiance(data: bytes) -> EagerReader:
    return EagerReader("RGBE", imagecodecs.rgbe_decode(data), {}, Image.Exif())


def open_jpegxr(data: bytes) -> EagerReader:
    tags = Image.Exif()
    tags.load_from_fp(io.BytesIO(b"II*\0" + data[4:]))  # the container is a TIFF directory with another signature
    for offset_tag, count_tag in _JXR_EXTENT_TAGS:  # the decoder returns noise for missing data
        offset, byte_count = tags.get(offset_tag, 0), tags.get(count_tag, 0)
        if offset + byte_count > len(data) and byte_count != len(data):  # jxrlib's count for alpha is the file's size
            raise ValueError(f"the JPEG XR is truncated: its {len(data)} bytes end inside the image data")
    if (guid := tags[_JXR_PIXEL_FORMAT]).startswith(_JXR_GUID_PREFIX) and guid[-1] in _JXR_UNSUPPORTED_FORMATS:
        raise ValueError(f"JPEG XR's pixel format {guid.hex()} is not supported")
    info = {"icc_profile": tags[Tag.InterColorProfile]} if Tag.InterColorProfile in tags else {}
    info["dpi"] = tags.get(_JXR_X_RESOLUTION, 0), tags.get(_JXR_Y_RESOLUTION, 0)
    (exif := Image.Exif())[Tag.Orientation] = _JXR_ORIENTATIONS[tags.get(_JXR_TRANSFORMATION, 0) % 8]
    return EagerReader("JPEGXR", imagecodecs.jpegxr_decode(data, fp2int=False), info, exif)


def open_jpeg(data: bytes) -> EagerReader:
    offset, icc_profile, exif = 2, b"", Image.Exif()
    while offset + 10 < len(data) and data[offset + 1] not in _JPEG_FRAME_MARKERS:
        end = offset + 2 + int.from_bytes(data[offset + 2 : offset + 4])
        if (segment := data[offset + 4 : end]).startswith(b"ICC_PROFILE\0"):
            icc_profile += segment[14:]
        elif segment.startswith(b"Exif\0\0"):
            exif = parse_exif(segment)
        offset = end
    if offset + 10 >= len(data) or b"\xff\xd9" not in data[offset:]:
        raise ValueError("the JPEG is truncated or corrupt")
    marker, bit_depth, channel_count = data[offset + 1], data[offset + 4], data[offset + 9]
    is_jpeg_ls = marker == _JPEG_LS_FRAME_MARKER
    if channel_count not in (1, 3) and not is_jpeg_ls:
        raise ValueError(f"a {bit_depth}-bit JPEG with {channel_count} channels is not supported")
    samples = imagecodecs.jpegls_decode(data) if is_jpeg_ls else imagecodecs.jpeg8_decode(data)
    info = {"dpi": read_dpi(exif)} | ({"icc_profile": icc_profile} if icc_profile else {})
    return EagerReader("JPEGLS" if is_jpeg_ls else "JPEG", expand_to_full_range(samples, bit_depth), info, exif)

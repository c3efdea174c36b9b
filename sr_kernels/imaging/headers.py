"""The header fields that Pillow does not report: bit depths above 8, some color spaces, and signs of missing data."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from .boxes import find_box, iter_boxes, read_primary_item_properties
from .color import UNSPECIFIED, resolve_cicp

_JP2_SUPPORTED_COLOR_SPACES = (0, 12, 15, 16, 17, 18)  # bilevel, CMYK, bilevel, sRGB, gray and sYCC
_DDS_CUBE_MAP_OR_VOLUME = 0x200 | 0x200000
_DDS_RGB = 0x40
_DDS_BC6H_FORMATS = (94, 95, 96)


class HeaderFields(NamedTuple):
    bit_depth: int | None = None
    color_info: dict[str, Any] | None = None
    is_float: bool = False
    crop: tuple[slice, slice] | None = None  # the rows and columns to display, which the decoder does not apply


def _parse_png(data: memoryview) -> HeaderFields:
    offset = 8
    while (chunk_type := bytes(data[offset + 4 : offset + 8])) not in (b"cICP", b"IDAT", b""):
        offset += 12 + int.from_bytes(data[offset : offset + 4])
    if chunk_type != b"cICP":
        return HeaderFields()
    cicp = bytes(data[offset + 8 : offset + 12])
    return HeaderFields(color_info=resolve_cicp(cicp[0], cicp[1]) | {"cicp": cicp})


def _parse_heif(data: memoryview) -> HeaderFields:
    """Parse AVIF or HEIC."""
    bit_depth, code_points, icc_profile = 8, None, None
    for box_type, payload in read_primary_item_properties(data):
        if box_type == b"av1C" and payload[2] & 0x40:
            bit_depth = 12 if payload[2] & 0x20 else 10
        elif box_type == b"hvcC":
            bit_depth = 8 + payload[17] % 8
        elif box_type == b"colr" and bytes(payload[:4]) == b"nclx":
            code_points = struct.unpack_from(">HH", payload, 4)
        elif box_type == b"colr" and bytes(payload[:4]) in (b"prof", b"rICC"):
            icc_profile = bytes(payload[4:])
    if bit_depth > 8 and not (code_points or icc_profile):
        raise ValueError(f"the {bit_depth}-bit image has no `colr` box, so it is unknown whether it is HDR")
    primaries, transfer = code_points or (UNSPECIFIED, UNSPECIFIED)
    return HeaderFields(bit_depth, resolve_cicp(primaries, transfer, icc_profile))


def _parse_avif(data: memoryview) -> HeaderFields:
    fields, properties = _parse_heif(data), dict(read_primary_item_properties(data))
    if b"clap" not in properties:
        return fields
    terms, (full_width, full_height) = (
        struct.unpack(">8i", properties[b"clap"]),
        struct.unpack(">4xII", properties[b"ispe"]),
    )
    width, height, center_x, center_y = (terms[i] / terms[i + 1] for i in range(0, 8, 2))
    left, top = round((full_width - width) / 2 + center_x), round((full_height - height) / 2 + center_y)
    return fields._replace(crop=(slice(top, top + round(height)), slice(left, left + round(width))))


def _parse_jpeg2000(data: memoryview) -> HeaderFields:
    is_codestream = bytes(data[:2]) == b"\xff\x4f"
    codestream = data if is_codestream else find_box(data, b"jp2c")
    precisions = set(codestream[42 : 42 + 3 * int.from_bytes(codestream[40:42]) : 3])  # of the SIZ marker segment
    if not precisions:
        raise ValueError("the JPEG 2000 file is truncated or corrupt")
    if max(precisions) >= 16 or (max(precisions) >= 8 and len(precisions) > 1):
        sample_types = ", ".join(f"{'int' if p >= 128 else 'uint'}{p % 128 + 1}" for p in sorted(precisions))
        raise ValueError(
            "JPEG 2000 samples that are signed, wider than 16 bits or of mixed depths are not supported, "
            f"and this file has {sample_types}"
        )
    color_info, boxes = {}, [] if is_codestream else iter_boxes(find_box(data, b"jp2h"))
    if specification := next((payload for box_type, payload in boxes if box_type == b"colr"), None):
        if specification[0] != 1:
            color_info["icc_profile"] = bytes(specification[3:])
        elif (color_space := int.from_bytes(specification[3:7])) not in _JP2_SUPPORTED_COLOR_SPACES:
            raise ValueError(f"JPEG 2000's enumerated color space {color_space} is not supported")
    return HeaderFields(max(precisions) + 1, color_info)


def _parse_dds(data: memoryview) -> HeaderFields:
    flags, four_cc, _, *masks, _, capabilities = struct.unpack_from("<I4sI4III", data, 80)
    dxgi_format, _, _, array_size = struct.unpack_from("<4I", data, 128) if four_cc == b"DX10" else (0, 0, 0, 1)
    if capabilities & _DDS_CUBE_MAP_OR_VOLUME or array_size > 1:
        raise ValueError("a DDS cube map, volume or texture array is not supported")
    if dxgi_format in _DDS_BC6H_FORMATS:
        return HeaderFields(16, is_float=True)
    return HeaderFields(max(mask.bit_count() for mask in masks) if flags & _DDS_RGB else None)


def _parse_gif(data: memoryview) -> HeaderFields:
    """Find the trailer. Pillow takes the end of the file for the end of the animation."""

    def get_color_table_size(flags_offset: int) -> int:
        flags = int.from_bytes(data[flags_offset : flags_offset + 1])
        return 3 * 2 ** (flags % 8 + 1) if flags & 0x80 else 0

    offset = 13 + get_color_table_size(10)
    while offset < len(data):
        if (introducer := chr(data[offset])) == ";":
            return HeaderFields()
        if introducer in "!,":  # an extension or a frame, which a sequence of sub-blocks follows
            offset += 2 if introducer == "!" else 11 + get_color_table_size(offset + 9)
            while offset < len(data) and data[offset]:
                offset += 1 + data[offset]
        offset += 1
    raise ValueError("the GIF is truncated: it ends before its trailer")


HEADER_PARSERS: dict[str | None, Callable[[memoryview], HeaderFields]] = {
    "AVIF": _parse_avif,
    "DDS": _parse_dds,
    "GIF": _parse_gif,
    "HEIF": _parse_heif,
    "JPEG2000": _parse_jpeg2000,
    "PNG": _parse_png,
    "SGI": lambda data: HeaderFields(8 * data[3]),
}

"""The box structure that AVIF, HEIC, JPEG 2000 and JPEG XL files share."""

import struct
from collections.abc import Iterator


def iter_boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and the payload of each box. The decoders report truncation, so a short payload is no error."""
    while len(data) >= 8:
        size, box_type = struct.unpack_from(">I4s", data)
        payload_offset = 16 if size == 1 else 8
        size = int.from_bytes(data[8:16]) if size == 1 else size or len(data)
        if size < payload_offset:
            return
        yield box_type, data[payload_offset:size]
        data = data[size:]


def find_box(data: memoryview, box_type: bytes) -> memoryview:
    """Return the payload of the first box of `box_type`, which is empty if there is none."""
    return next((payload for other_type, payload in iter_boxes(data) if other_type == box_type), data[:0])


def build_box(box_type: bytes, payload: bytes) -> bytes:
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload


def read_primary_item_properties(data: memoryview) -> list[tuple[bytes, memoryview]]:
    """Return the property boxes of the primary image of an AVIF or HEIC file.

    A grid may leave its bit depth and color space to its tiles, whose boxes then follow, with the first one last.
    """
    meta = find_box(data, b"meta")[4:]
    primary_id, item_properties = int.from_bytes(find_box(meta, b"pitm")[4:]), find_box(meta, b"iprp")
    properties, associations = list(iter_boxes(find_box(item_properties, b"ipco"))), find_box(item_properties, b"ipma")
    selected, offset = [], 8
    while offset < len(associations):
        id_size, index_size = 4 if associations[0] else 2, 1 + associations[3] % 2
        item_id, start = int.from_bytes(associations[offset : offset + id_size]), offset + id_size + 1
        offset = start + index_size * associations[start - 1]
        if item_id == primary_id:
            entries = (int.from_bytes(associations[i : i + index_size]) for i in range(start, offset, index_size))
            indices = (entry % 2 ** (8 * index_size - 1) for entry in entries)  # the top bit is the `essential` flag
            selected = [properties[index - 1] for index in indices if index]
    missing_types = {b"av1C", b"colr", b"hvcC"}.difference(dict(selected))
    return selected + [(box_type, payload) for box_type, payload in properties[::-1] if box_type in missing_types]

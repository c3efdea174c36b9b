"""The metadata tag that identifies a file as the output of `upscale`."""

import os
from contextlib import suppress
from pathlib import Path

import tifffile
from PIL import Image
from PIL.ExifTags import Base as Tag

from . import formats  # noqa: F401  (registers HEIC with Pillow)
from .boxes import build_box
from .png_limit import lift_png_chunk_limit

SOFTWARE_NAME = "sr_kernels upscale"


def build_software_box(software: str) -> bytes:
    """Return a box that decoders skip, to append to a file whose encoder writes no metadata."""
    return build_box(b"free", software.encode())


def is_upscale_result(path: Path) -> bool:
    """Return whether the metadata of `path` has SOFTWARE_NAME. Formats without metadata, such as BMP, never do."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(-len(box := build_software_box(SOFTWARE_NAME)), os.SEEK_END)
        if file.read() == box:
            return True
    with suppress(Exception), tifffile.TiffFile(path) as tiff:
        return tiff.pages.first.software == SOFTWARE_NAME
    with suppress(Exception), lift_png_chunk_limit(), Image.open(path) as image:
        (exif := Image.Exif()).load(image.info.get("exif") or b"")  # `getexif` would decode a PNG
        values = [exif.get(Tag.Software), *map(image.info.get, ("Software", "comment", "id_section"))]
        return SOFTWARE_NAME in values or SOFTWARE_NAME.encode() in values
    return False

"""A tifffile-based reader for the TIFFs that Pillow cannot decode, or would truncate to 8 bits."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from .decoded import DecodedImage, Frame, ImageHeader
from .metadata import build_frame, convert_cmyk_to_rgb, read_dpi
from .samples import expand_to_full_range, get_max_value, unpremultiply

_COLOR_CHANNEL_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_TIFFFILE_ONLY_CODECS = (COMPRESSION.JPEG2000, COMPRESSION.JPEGXL, COMPRESSION.PNG, COMPRESSION.WEBP)


def validate_tiff_structure(file: tifffile.TiffFile) -> None:
    """Raise ValueError for a file of which tifffile would silently return only some pages, or only a preview."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise ValueError("the TIFF is truncated or corrupt")
    if (file.is_imagej or file.is_shaped) and any(series.is_truncated for series in file.series):
        raise ValueError("a stack that is stored without its pages' headers is not supported")
    if (first := file.pages.first).is_reduced and first.subifds:
        raise ValueError("the file's main image is a preview, as in a camera's raw file; develop it first")


def requires_tifffile(page: Any) -> bool:
    has_extra_samples = page.samplesperpixel > _COLOR_CHANNEL_COUNTS.get(page.photometric, 4) + (
        page.photometric != PHOTOMETRIC.SEPARATED
    )
    return page.bitspersample > 8 or page.is_mask or page.compression in _TIFFFILE_ONLY_CODECS or has_extra_samples


class TiffReader:
    def __init__(self, file: tifffile.TiffFile, path: Path) -> None:
        pages: list[Any] = list(file.pages)
        self._path, self._pages = path, [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
        for page in self._pages:
            is_cmyk, bit_depth = page.photometric == PHOTOMETRIC.SEPARATED, page.bitspersample
            is_supported = page.dtype.kind == "f" or (page.dtype.kind == "u" and 8 <= bit_depth <= 16)
            if page.photometric not in _COLOR_CHANNEL_COUNTS or not is_supported or (is_cmyk and bit_depth > 8):
                sample_type = f"{page.dtype} {getattr(page.photometric, 'name', page.photometric)}".lower()
                raise ValueError(f"a TIFF of {sample_type} samples is not supported")
            if _COLOR_CHANNEL_COUNTS[page.photometric] == 1 and page.samplesperpixel > 1 + _has_alpha(page):
                raise ValueError(f"the TIFF has {page.samplesperpixel} bands, and does not specify their colors")
        size = max(page.imagewidth for page in self._pages), max(page.imagelength for page in self._pages)
        channel_count = max(min(page.samplesperpixel, 4) for page in self._pages)
        dtype = np.result_type(*(page.dtype for page in self._pages))
        bit_depth = max(page.bitspersample for page in self._pages)
        self.header = ImageHeader("TIFF", size, channel_count, dtype, len(self._pages), False, bit_depth)

    def read(self) -> DecodedImage:
        return DecodedImage([self._read_frame(page) for page in self._pages])

    def _read_frame(self, page: Any) -> Frame:
        samples = page.asarray()
        samples = np.moveaxis(samples, page.axes.index("S"), 2) if "S" in page.axes else samples[..., None]
        samples = expand_to_full_range(samples, page.bitspersample)
        color_count = _COLOR_CHANNEL_COUNTS[page.photometric]
        color, alpha, extra = np.split(samples, [color_count, color_count + _has_alpha(page)], axis=2)
        if extra.size:
            warnings.warn(
                f"{self._path} has channels that are neither color nor alpha; they were dropped", stacklevel=2
            )
        if page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,):
            color = unpremultiply(color, alpha)
        info: dict[str, Any] = {"icc_profile": page.iccprofile} if page.iccprofile else {}
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            color = get_max_value(color) - color
        elif page.photometric == PHOTOMETRIC.SEPARATED:
            color = convert_cmyk_to_rgb(Image.frombytes("CMYK", color.shape[1::-1], color.tobytes()), info)
        info["bit_depth"] = page.bitspersample
        pixels = np.dstack([color, alpha])
        with self._path.open("rb") as file:
            exif = Image.Exif()
            exif.endian, exif.bigtiff = page.parent.byteorder, page.parent.is_bigtiff
            exif.load_from_fp(file, page.offset)
            return build_frame(pixels[..., 0] if pixels.shape[2] == 1 else pixels, info | {"dpi": read_dpi(exif)}, exif)


def _has_alpha(page: Any) -> bool:
    """An untagged extra sample counts as alpha, because OpenCV omits the ExtraSamples tag."""
    has_extra_samples = page.samplesperpixel > _COLOR_CHANNEL_COUNTS[page.photometric]
    return has_extra_samples and page.extrasamples[:1] != (EXTRASAMPLE.UNSPECIFIED,)

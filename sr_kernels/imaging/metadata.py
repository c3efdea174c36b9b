"""Metadata handling that the readers share. A corrupt field causes a warning, and the pixels are still decoded."""

import io
import math
import struct
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms
from PIL.ExifTags import IFD, Interop
from PIL.ExifTags import Base as Tag

from .color import fit_profile
from .decoded import COLOR_SPACE_KEYS, Frame
from .diagnostics import warn_about_source

TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_UNCALIBRATED = 0xFFFF  # an EXIF ColorSpace
_UNITS_PER_INCH = {2: 1, 3: 2.54}  # by EXIF ResolutionUnit


def convert_cmyk_to_rgb(image: Image.Image, info: dict[str, Any]) -> NDArray[Any]:
    """Convert through the ICC profile in `info`, if there is one, and replace that profile with sRGB."""
    if profile := info.pop("icc_profile", None):
        try:
            rgb = ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
        except ImageCms.PyCMSError:
            warn_about_source("the CMYK image's ICC profile is not a CMYK profile, so it was ignored")
        else:
            assert rgb is not None
            info["icc_profile"] = rgb.info["icc_profile"]
            return np.asarray(rgb)
    return np.asarray(image.convert("RGB"))


def parse_exif(data: bytes) -> Image.Exif:
    (carrier := Image.Image()).info["exif"] = data
    return read_exif(carrier)


def read_exif(image: Image.Image) -> Image.Exif:
    try:
        return image.getexif()
    except (SyntaxError, struct.error):
        warn_about_source("the image's EXIF data is corrupt, so it was ignored")
        return Image.Exif()


def _has_adobe_rgb_mark(exif: Image.Exif) -> bool:
    """Cameras embed no profile. DCF specifies the interoperability index R03, and some write ColorSpace 2 instead."""
    tags = exif.get_ifd(IFD.Exif)
    if tags.get(Tag.ColorSpace) == _UNCALIBRATED and IFD.Interop in tags:
        return exif.get_ifd(IFD.Interop).get(Interop.InteropIndex) == "R03"
    return tags.get(Tag.ColorSpace) == 2


def read_dpi(exif: Image.Exif) -> tuple[float, float] | None:
    factor = _UNITS_PER_INCH.get(exif.get(Tag.ResolutionUnit, 2))
    if factor is None or Tag.XResolution not in exif or Tag.YResolution not in exif:
        return None
    return factor * float(exif[Tag.XResolution]), factor * float(exif[Tag.YResolution])


def build_frame(pixels: NDArray[Any], info: dict[str, Any], exif: Image.Exif) -> Frame:
    """Rotate and flip `pixels` and the DPI by the orientation tag, and add EXIF's GPS tags and color space."""
    if not any(key in info for key in COLOR_SPACE_KEYS) and _has_adobe_rgb_mark(exif):
        info = info | {"icc_profile": imagecodecs.cms_profile("adobergb")}
    info = fit_profile(info, is_gray=pixels.shape[2:] < (3,))
    orientation, dpi = exif.get(Tag.Orientation), info.pop("dpi", None)
    if dpi and all(0 < dots < math.inf for dots in dpi):
        info["dpi"] = dpi[::-1] if orientation in TRANSPOSED_ORIENTATIONS else dpi
    if gps := exif.get_ifd(IFD.GPSInfo):
        info["gps"] = dict(gps)
    transposed = pixels.swapaxes(0, 1) if orientation in TRANSPOSED_ORIENTATIONS else pixels
    row_step, column_step = -1 if orientation in (3, 4, 7, 8) else 1, -1 if orientation in (2, 3, 6, 7) else 1
    return Frame(transposed[::row_step, ::column_step], info)

"""The image formats of the installed libraries. Importing this module registers the `heic` extra with Pillow."""

import io
import mimetypes
import warnings
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import imagecodecs
from PIL import Image

HEIC_EXTRA_MESSAGE = "HEIC requires the heic extra: pip install 'sr_kernels[heic]'"
_HEIF_SUFFIXES = (".heic", ".heics", ".heif", ".heifs", ".hif")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# Camera raw formats that are not TIFF files. No library here knows them, but skipping one must not pass for success.
_RAW_SUFFIXES = (".cr3", ".crw", ".mrw", ".orf", ".raf", ".rw2", ".x3f")
# The libraries also register videos, documents and containers of arbitrary arrays.
_NON_IMAGE_SUFFIXES = (".bufr", ".grib", ".h5", ".hdf", ".mpeg", ".mpg", ".npy", ".npz", ".pdf", ".webm", ".zfp")
_SIGNATURE_BYTES = 32
JPEG_SIGNATURE, JPEGXR_SIGNATURE, RADIANCE_SIGNATURES = b"\xff\xd8\xff", b"II\xbc\x01", (b"#?RADIANCE", b"#?RGBE")
# These are written by imagecodecs. J2K is a JPEG 2000 codestream without the JP2 container.
_IMAGECODECS_FORMATS = {
    **dict.fromkeys((".j2c", ".j2k", ".jpc"), "J2K"),
    **dict.fromkeys((".hdp", ".jxr", ".wdp"), "JPEGXR"),
    ".hdr": "RGBE",
    ".jls": "JPEGLS",
    ".jxl": "JPEGXL",
}

Image.init()
if find_spec("pillow_heif"):
    import pillow_heif

    pillow_heif.register_heif_opener()


def read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SIGNATURE_BYTES)


def has_heif_signature(prefix: bytes) -> bool:
    return prefix[4:8] == b"ftyp" and prefix[8:12] in _HEIF_BRANDS


@cache
def get_image_suffixes() -> frozenset[str]:
    """Return the lowercase suffixes that Pillow, imagecodecs or Python's table of media types assigns to images."""
    media_types = mimetypes.MimeTypes().types_map[True]
    suffixes = {suffix for suffix, media_type in media_types.items() if media_type.startswith("image/")}
    suffixes |= {*Image.registered_extensions(), *(f".{name}" for name in imagecodecs.imagefileext())}
    return frozenset(suffixes.difference(_NON_IMAGE_SUFFIXES))


def may_be_image(path: Path) -> bool:
    """Return whether the suffix or the header of `path` is an image's. An unreadable regular file may be one."""
    if path.suffix.lower() in get_image_suffixes() or path.suffix.lower() in _RAW_SUFFIXES:
        return True
    if path.suffix.lower() in _NON_IMAGE_SUFFIXES or not path.is_file():
        return False
    try:
        prefix = read_signature(path)
    except OSError:
        return True
    if has_heif_signature(prefix) or imagecodecs.jpegxl_check(prefix) or imagecodecs.tiff_check(prefix):
        return True
    # Some signatures are as short as "BM" or "P1", so the rest of the header must parse too.
    with suppress(Exception), Image.open(path) as image:
        return image.format not in {Image.registered_extensions().get(suffix) for suffix in _NON_IMAGE_SUFFIXES}
    return prefix.startswith((JPEG_SIGNATURE, JPEGXR_SIGNATURE, *RADIANCE_SIGNATURES, b"\x89PNG", b"GIF8"))


@cache
def probe_stored_mode(image_format: str, mode: str) -> str | None:
    """Return the mode in which Pillow reopens a `mode` image saved as `image_format`, or None if it cannot."""
    size = (258, 2)  # the icon formats resize an image that is wider than 256 pixels
    with suppress(Exception):  # encoders raise many exception types
        Image.new(mode, size).save(buffer := io.BytesIO(), image_format)
        with Image.open(buffer) as image:
            return image.mode if image.size == size else None
    return None


def get_output_format(path: Path) -> str:
    """Return the name of the format that the suffix of `path` selects. Raises ValueError if it is not writable."""
    suffix = path.suffix.lower()
    if image_format := _find_writable_format(suffix):
        return image_format
    if suffix in _HEIF_SUFFIXES:
        raise ValueError(f"cannot write {path}: {HEIC_EXTRA_MESSAGE}")
    raise ValueError(f"cannot write {path}: its name must end in one of {', '.join(get_writable_formats())}")


def get_writable_formats() -> dict[str, str]:
    """Map each writable suffix to the name of its format, as in `{".jpg": "JPEG"}`, sorted by suffix."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of formats that are only probed
        return {suffix: name for suffix in sorted(get_image_suffixes()) if (name := _find_writable_format(suffix))}


def _find_writable_format(suffix: str) -> str | None:
    if suffix in _IMAGECODECS_FORMATS:
        return _IMAGECODECS_FORMATS[suffix]
    # Pillow would write an 8-bit PPM under the name of a floating-point map.
    image_format = None if suffix == ".pfm" else Image.registered_extensions().get(suffix)
    return image_format if image_format and probe_stored_mode(image_format, "RGB") else None

"""Writing image files: what each format can store, and what happens to the rest."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from ..files import write_atomically
from .color import LINEAR_CICP, describe_color_space, has_srgb_chunks, is_srgb, requires_cicp
from .decoded import COLOR_SPACE_KEYS, DecodedImage, Frame, ImageHeader
from .encoding import DEFAULT_QUALITY, encode_image, is_encoded_by_imagecodecs
from .formats import get_output_format, probe_stored_mode
from .provenance import SOFTWARE_NAME
from .samples import convert_to_uint8

_MAX_SIDE_LENGTH = {
    **dict.fromkeys(("GIF", "JPEGLS", "PCX", "SGI", "TGA"), 65535),
    **dict.fromkeys(("JPEG", "MPO"), 65500),
    "AVIF": 32768,
    "HEIF": 32768,
    "PNG": 10**6,
    "WEBP": 16383,
}
_MAX_PIXEL_COUNT = {"AVIF": 16384**2, "BMP": 2**30 - 2**20}  # libavif's limit for opening a file, and 4 GB
_MAX_BIT_DEPTH = {"AVIF": 12, "HEIF": 12} | dict.fromkeys(
    ("J2K", "JPEG2000", "JPEGLS", "JPEGXL", "JPEGXR", "PNG", "TIFF"), 16
)
_FLOAT_FORMATS = ("JPEGXL", "JPEGXR", "RGBE", "TIFF")
_ANIMATED_FORMATS = ("AVIF", "GIF", "PNG", "WEBP")
_PAGED_FORMATS = ("HEIF", "MPO", "TIFF")
_FORMATS_WITH_METADATA = ("AVIF", "HEIF", "JPEG", "MPO", "PNG", "TIFF", "WEBP")
_DPI_RANGES = dict.fromkeys(("JPEG", "MPO"), (1, 65535))
_DEFAULT_DPI_RANGE = (0.0254, 0.0254 * (2**31 - 1))  # PNG and BMP store an int32 of pixels per meter
_MAX_DURATION_MS = {"GIF": 655_350, "PNG": 65_535_000, "WEBP": 2**24 - 1}
_MAX_LOOP_COUNT = {"GIF": 65536, "WEBP": 65535}


def get_default_suffix(header: ImageHeader) -> str:
    """Return `.png`, except `.tif` for floating-point and multi-page images, and an animated GIF's or WebP's own."""
    if header.is_animated:
        return {"GIF": ".gif", "WEBP": ".webp"}.get(header.format, ".png")
    return ".tif" if header.frame_count > 1 or header.dtype.kind == "f" else ".png"


def validate_format_limits(header: ImageHeader, scale: int, path: Path) -> None:
    """Raise ValueError if the format of `path` cannot store the output's size, bit depth or frame count."""
    image_format, (width, height) = get_output_format(path), (scale * side for side in header.size)
    if max(width, height) > _MAX_SIDE_LENGTH.get(image_format, 2**31 - 1):
        unsupported = f"{width}x{height} pixels: its limit is {_MAX_SIDE_LENGTH.get(image_format, 2**31 - 1)} per side"
    elif width * height > _MAX_PIXEL_COUNT.get(image_format, width * height):
        unsupported = f"{width}x{height} pixels: its limit is {_MAX_PIXEL_COUNT[image_format]} in total"
    elif (header.dtype.kind == "f" and image_format not in _FLOAT_FORMATS) or (
        header.dtype.kind != "f" and image_format == "RGBE"
    ):
        unsupported = "floating-point values" if header.dtype.kind == "f" else "integer values"
    elif header.dtype == np.float64 and image_format in ("JPEGXL", "JPEGXR"):
        unsupported = "64-bit floating-point values"
    elif (
        header.dtype == np.uint16
        and (header.bit_depth or 16) > _MAX_BIT_DEPTH.get(image_format, 8)
        and not header.allows_8_bits
    ):
        unsupported = f"{header.bit_depth or 16} bits per channel"
    elif header.frame_count > 1 and image_format not in (_ANIMATED_FORMATS if header.is_animated else _PAGED_FORMATS):
        unsupported = f"{header.frame_count} {'frames' if header.is_animated else 'pages'}"
    else:
        return
    suggested_suffix = ".tif" if image_format == "PNG" else ".png" if header.is_animated else get_default_suffix(header)
    raise ValueError(f"{path.name} cannot store {unsupported}; write a {suggested_suffix} file")


def write_image(image: Image.Image, path: Path) -> None:
    write_image_file(DecodedImage([Frame(np.asarray(image), {})]), path, software=None)


def validate_quality(quality: int | None, path: Path) -> None:
    """Raise ValueError unless `quality` is None, or is from 1 to 100 and the format of `path` is lossy."""
    if quality is None:
        return
    if not 1 <= quality <= 100:
        raise ValueError(f"quality must be from 1 to 100, but is {quality}")
    if (image_format := get_output_format(path)) not in DEFAULT_QUALITY:
        lossy_formats = ", ".join(DEFAULT_QUALITY)
        raise ValueError(f"{image_format} has no quality setting; quality={quality} applies to {lossy_formats}")


def write_image_file(
    decoded: DecodedImage, path: Path, quality: int | None = None, software: str | None = SOFTWARE_NAME
) -> None:
    """Write `decoded` atomically, with `software` in its metadata. `quality` overrides a lossy format's default."""
    validate_quality(quality, path)
    image_format = get_output_format(path)
    if decoded.loop_count is not None:
        _validate_timing(decoded.frames, decoded.loop_count, image_format, path)
    frames = [_fit_metadata(frame, image_format, path) for frame in decoded.frames]
    if image_format not in _MAX_BIT_DEPTH and any(frame.pixels.dtype == np.uint16 for frame in frames):
        bit_depth = max(frame.info.get("bit_depth", 16) for frame in frames)
        warnings.warn(f"{path} cannot store {bit_depth} bits per channel, so they were rounded to 8", stacklevel=2)
        frames = [Frame(convert_to_uint8(frame.pixels), frame.info) for frame in frames]
    # GIF has only binary transparency. It is kept for animations, which rarely have more.
    if decoded.loop_count is None and any(frame.has_alpha for frame in frames) and not _stores_alpha(image_format):
        warnings.warn(f"{path} cannot store transparency, so the image was composited over white", stacklevel=2)
        frames = [_composite_over_white(frame) if frame.has_alpha else frame for frame in frames]
    with write_atomically(path) as temporary_path, temporary_path.open("w+b") as file:
        encode_image(decoded._replace(frames=frames), file, image_format, quality, software)


def _validate_timing(frames: list[Frame], loop_count: int, image_format: str, path: Path) -> None:
    duration_ms = max(frame.info["duration"] for frame in frames)
    if duration_ms > (max_duration_ms := _MAX_DURATION_MS.get(image_format, duration_ms)):
        raise ValueError(f"{path.name} cannot store a frame of {duration_ms:.0f} ms: its limit is {max_duration_ms}")
    if loop_count > (max_loop_count := _MAX_LOOP_COUNT.get(image_format, loop_count)):
        raise ValueError(f"{path.name} cannot store a loop count of {loop_count}: its limit is {max_loop_count}")
    if image_format == "AVIF" and requires_cicp(frames[0].info):
        color_space = describe_color_space(frames[0].info)
        raise ValueError(f"{path.name} cannot store this animation's color space ({color_space}); write a PNG")


def _fit_metadata(frame: Frame, image_format: str, path: Path) -> Frame:
    """Raise ValueError if the color space cannot be stored, and warn about other metadata that cannot."""
    has_metadata = image_format in _FORMATS_WITH_METADATA and not is_encoded_by_imagecodecs(frame, image_format)
    if not _preserves_color_space(frame, image_format, has_metadata):
        raise ValueError(
            f"{path.name} cannot store this image's color space ({describe_color_space(frame.info)}), "
            "so its colors would change; write a PNG"
        )
    info, (min_dpi, max_dpi) = frame.info.copy(), _DPI_RANGES.get(image_format, _DEFAULT_DPI_RANGE)
    if "gps" in info and (not has_metadata or image_format == "TIFF"):
        warnings.warn(f"{path} was written without its GPS position, which {image_format} output drops", stacklevel=2)
    if not all(min_dpi <= dots <= max_dpi for dots in info.get("dpi", ())):
        dpi = "x".join(f"{dots:g}" for dots in info.pop("dpi"))
        warnings.warn(f"{path} was written without its DPI: {dpi} is outside {min_dpi:g} to {max_dpi:g}", stacklevel=2)
    return Frame(frame.pixels, info)


def _preserves_color_space(frame: Frame, image_format: str, has_metadata: bool) -> bool:
    if image_format == "PNG":
        return True
    if image_format in ("AVIF", "HEIF") and "cicp" in frame.info:
        return bool(frame.info["cicp"][3])  # the encoders take full-range values
    if has_metadata:
        return not requires_cicp(frame.info) and has_srgb_chunks(frame.info)
    if frame.pixels.dtype.kind == "f":  # these formats declare floating-point values linear
        return frame.info.get("cicp") == LINEAR_CICP or not any(key in frame.info for key in COLOR_SPACE_KEYS)
    return is_srgb(frame.info)


def _stores_alpha(image_format: str) -> bool:
    if image_format in ("J2K", "JPEGLS", "JPEGXL", "JPEGXR"):
        return True
    return image_format != "BMP" and probe_stored_mode(image_format, "RGBA") == "RGBA"  # most viewers ignore a BMP's


def _composite_over_white(frame: Frame) -> Frame:
    if frame.pixels.dtype.kind == "f":
        color, alpha = frame.pixels[..., :-1], frame.pixels[..., -1:]
        return Frame(color * alpha + (1 - alpha), frame.info)
    image = Image.fromarray(frame.pixels)
    opaque = Image.new(image.mode.removesuffix("A"), image.size, "white")
    opaque.paste(image, mask=image)
    return Frame(np.asarray(opaque), frame.info)

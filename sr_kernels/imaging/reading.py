"""Image decoding. Pillow is the default; other libraries decode what it cannot, or would truncate to 8 bits."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from . import formats, jpegxl, other_codecs
from .boxes import find_box
from .decoded import COLOR_SPACE_KEYS, DecodedImage, Frame, ImageHeader, ImageReader
from .diagnostics import set_source_path, warn_about_source
from .headers import HEADER_PARSERS, HeaderFields
from .metadata import TRANSPOSED_ORIENTATIONS, build_frame, convert_cmyk_to_rgb, read_dpi, read_exif
from .png_limit import lift_png_chunk_limit
from .samples import expand_to_full_range
from .tiff import TiffReader, requires_tifffile, validate_tiff_structure

_MP_ENTRY_TAG = 0xB002
_GAIN_MAP_NAMESPACES = (b"urn:iso:std:iso:ts:21496", b"hdr-gain-map", b"HDRGainMap")  # of ISO, Adobe and Apple
_PAGED_FORMATS = ("DCX", "HEIF", "MPO", "TIFF")  # their frames are separate images, and not an animation


@contextmanager
def open_image(path: Path) -> Iterator[ImageReader]:
    """Open a reader for `path`. The format is detected from the contents, and not from the suffix."""
    with set_source_path(path), lift_png_chunk_limit(), ExitStack() as stack:
        tiff = None
        with suppress(tifffile.TiffFileError):
            tiff = stack.enter_context(tifffile.TiffFile(path))
        if tiff:
            validate_tiff_structure(tiff)
        if tiff and any(map(requires_tifffile, tiff.pages)):
            yield TiffReader(tiff, path)
            return
        image = None
        with suppress(UnidentifiedImageError):
            image = stack.enter_context(Image.open(path))
        yield PillowReader(image, reads_all_frames=True) if image else _open_without_pillow(path)


def _open_without_pillow(path: Path) -> ImageReader:
    prefix = formats.read_signature(path)
    if imagecodecs.jpegxl_check(prefix):
        jpeg = jpegxl.reconstruct_jpeg(data := path.read_bytes())
        return PillowReader(Image.open(io.BytesIO(jpeg))) if jpeg else jpegxl.JpegXlReader(data)
    if prefix.startswith(formats.RADIANCE_SIGNATURES):
        return other_codecs.open_radiance(path.read_bytes())
    if prefix.startswith(formats.JPEGXR_SIGNATURE):
        return other_codecs.open_jpegxr(path.read_bytes())
    if prefix.startswith(formats.JPEG_SIGNATURE):
        return other_codecs.open_jpeg(path.read_bytes())
    if formats.has_heif_signature(prefix) and "HEIF" not in Image.OPEN:
        raise ValueError(formats.HEIC_EXTRA_MESSAGE)
    raise UnidentifiedImageError("cannot identify image file: it is corrupt, or no installed library reads its format")


class PillowReader:
    """Unless `reads_all_frames` is set, only the current frame is read if the caller has seeked to a later one."""

    def __init__(self, image: Image.Image, reads_all_frames: bool = False) -> None:
        self._image, self._initial_frame_index = image, image.tell()
        is_decoded = getattr(image, "fp", None) is None
        # The header needs none of a PNG's fields, so listing a data set does not read its files in full.
        self._data, fields = (b"", HeaderFields()) if image.format == "PNG" else _read_header_fields(image)
        self._color_info, self._crop = fields.color_info or {}, (not is_decoded and fields.crop) or ...
        self._bit_depth = None if is_decoded else fields.bit_depth
        is_high_bit_depth = image.mode.startswith("I") or _has_16_bit_samples(image) or (self._bit_depth or 8) > 8
        if image.mode == "I" and image.format != "PPM":
            raise ValueError("signed and 32-bit integer samples are not supported")
        # A PSD opens on its merged image, and its frames are the layers.
        is_single_frame = image.format == "PSD" or (self._initial_frame_index and not reads_all_frames)
        frame_count = 1 if is_single_frame else getattr(image, "n_frames", 1)
        # An animated PNG's first image may be only a fallback for viewers without APNG support.
        first_index = int(bool(image.info.get("default_image")))
        self._frame_indices = list(range(first_index, frame_count)) if frame_count > 1 else [self._initial_frame_index]
        sizes = [image.size]
        if image.format == "MPO" and frame_count > 1:
            self._frame_indices = _select_mpo_frames(image)
        if image.format in _PAGED_FORMATS and len(self._frame_indices) > 1:
            pages = {i: image.size for i in self._iter_frame_indices() if not _is_thumbnail(image)}
            pages = pages or {0: image.size}
            self._frame_indices, sizes = list(pages), list(pages.values())
        is_gray = image.mode in ("1", "L", "LA", "La", "F") or image.mode.startswith("I")
        channel_count = (1 if is_gray else 3) + image.has_transparency_data
        dtype = np.dtype(np.float32 if image.mode == "F" else np.uint16 if is_high_bit_depth else np.uint8)
        if fields.is_float and not is_decoded:
            dtype = np.dtype(np.float16)
        # Pillow keeps more than 8 bits only in its one-channel modes, and does not scale fewer than 16.
        is_exact_in_pillow = image.mode[0] in "IF" and channel_count == 1 and (self._bit_depth or 16) == 16
        self._uses_pillow_pixels = dtype == np.uint8 or is_exact_in_pillow
        size = max(width for width, _ in sizes), max(height for _, height in sizes)
        frame_count = len(self._frame_indices)
        is_animated = frame_count > 1 and image.format not in _PAGED_FORMATS
        self.header = ImageHeader(
            image.format or "", size, channel_count, dtype, frame_count, is_animated, self._bit_depth
        )

    def read(self) -> DecodedImage:
        info, header = self._image.info.copy(), self.header
        if header.format == "PNG":
            self._data, fields = _read_header_fields(self._image)
            self._color_info = fields.color_info or {}
        frames = [self._read_frame() for _ in self._iter_frame_indices()]
        if not header.is_animated:
            return DecodedImage(frames).drop_metadata("duration")
        # A GIF's loop field excludes the first iteration, and a GIF without the field runs once.
        loop_count = (
            info["loop"] + (header.format == "GIF" and info["loop"] > 0) if "loop" in info else header.format == "GIF"
        )
        return DecodedImage(frames, int(loop_count))

    def _iter_frame_indices(self) -> Iterator[int]:
        """Seek to each frame and yield its index, then seek back to the initial frame."""
        for index in self._frame_indices:
            self._image.seek(index)
            yield index
        self._image.seek(self._initial_frame_index)

    def _read_metadata(self) -> dict[str, Any]:
        info = {key: value for key in (*COLOR_SPACE_KEYS, "dpi") if (value := self._image.info.get(key)) is not None}
        # A PNG's own profile is its author's fallback for viewers that ignore the cICP chunk.
        return self._color_info | info | ({"bit_depth": self._bit_depth} if self._bit_depth else {})

    def _decode_high_bit_depth(self) -> NDArray[Any]:
        image, data, bit_depth = self._image, self._data, self._bit_depth or 16
        if self.header.is_animated:
            raise ValueError(
                f"an animation with more than 8 bits per channel is not supported, and this one has {bit_depth}"
            )
        if image.format == "PNG":
            image.load()  # Pillow detects corruption first, because imagecodecs leaks its output on failure
            return imagecodecs.png_decode(data)
        if image.format == "AVIF":
            return expand_to_full_range(imagecodecs.avif_decode(data)[self._crop], bit_depth)
        if image.format == "JPEG2000" and image.mode != "CMYK":
            if "icc_profile" in self._color_info:  # given the profile, imagecodecs would convert to sRGB
                data = bytes(find_box(memoryview(data), b"jp2c"))
            return expand_to_full_range(imagecodecs.jpeg2k_decode(data, planar=False), bit_depth)
        if image.format == "DDS" and self.header.dtype.kind == "f":
            return np.asarray(imagecodecs.dds_decode(data))
        if image.format == "HEIF":
            from pillow_heif import open_heif

            page = open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)[image.tell()]
            return expand_to_full_range(np.asarray(page), page.info["bit_depth"])
        raise ValueError(f"above 8 bits, no installed library decodes a {image.format} file in mode {image.mode}")

    def _read_frame(self) -> Frame:
        image = self._image
        if not self._uses_pillow_pixels:
            pixels, exif = self._decode_high_bit_depth(), read_exif(image)
            return build_frame(pixels, {"dpi": read_dpi(exif)} | self._read_metadata(), exif)
        # Loading a TIFF applies and removes its orientation tag, but does not transpose its resolution.
        was_transposed = image.format == "TIFF" and image.getexif().get(Tag.Orientation) in TRANSPOSED_ORIENTATIONS
        image.load()
        info = self._read_metadata() | {"duration": image.info.get("duration", 0)}
        exif = read_exif(image)
        if image.format == "TIFF" or "dpi" not in info:  # Pillow substitutes a default for a TIFF without a DPI
            info["dpi"] = (dpi := read_dpi(exif)) and dpi[:: -1 if was_transposed else 1]
        if image.mode == "F":
            return build_frame(np.asarray(image), info, exif)
        if image.mode.startswith("I"):
            # Pillow inverts a TIFF in which 0 is white only up to 8 bits.
            white_is_zero = image.format == "TIFF" and exif.get(Tag.PhotometricInterpretation) == 0
            gray = np.asarray(image).astype(np.uint16)
            return build_frame(~gray if white_is_zero else gray, info, exif)
        if image.mode == "CMYK":
            return build_frame(convert_cmyk_to_rgb(image, info), info, exif)
        if image.mode == "LAB":  # Pillow converts it to sRGB with Little CMS
            info.pop("icc_profile", None)
        mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        pixels = np.asarray(image.convert(mode + "A" * image.has_transparency_data))[self._crop]
        if image.format == "GIF" and self.header.is_animated:
            _enable_gif_transparency(image)
            if pixels.shape[2:] == (4,) and pixels[..., 3].all():
                pixels = pixels[..., :3]
        return build_frame(pixels, info, exif)


def _enable_gif_transparency(gif: Any) -> None:
    """Mark the least used palette index transparent, or Pillow drops alpha after an opaque first frame."""
    if gif.mode == "P" and "transparency" not in gif.info:
        histogram = gif.histogram()
        transparent_index, restores_background = histogram.index(min(histogram)), gif.disposal_method == 2
        if restores_background or not histogram[transparent_index]:
            gif.info["transparency"] = transparent_index
        if restores_background:
            gif.dispose = Image.new("P", gif.dispose.size, transparent_index).im


def _read_header_fields(image: Image.Image) -> tuple[bytes, HeaderFields]:
    """Return the file of `image` and its fields, or neither if Pillow reports all that its format has."""
    data = _read_file_bytes(image) if image.format in HEADER_PARSERS else b""
    return data, HEADER_PARSERS[image.format](memoryview(data)) if data else HeaderFields()


def _read_file_bytes(image: Any) -> bytes:
    """Return the file of `image`, or nothing if it came from memory and Pillow has released it."""
    if image.fp is None:
        return Path(image.filename).read_bytes() if image.filename and Path(image.filename).is_file() else b""
    position = image.fp.tell()
    image.fp.seek(0)
    data = image.fp.read()
    image.fp.seek(position)
    return data


def _select_mpo_frames(image: Any) -> list[int]:
    """Return the indices of the views in a JPEG, without a camera's previews, depth maps and gain maps."""
    indices, data = [0], _read_file_bytes(image)
    for index, entry in list(enumerate(image.mpinfo[_MP_ENTRY_TAG]))[1:]:
        if "Thumbnail" in (frame_type := entry["Attribute"]["MPType"]):
            continue
        is_present, is_view = False, frame_type.startswith("Multi-Frame")
        with suppress(Exception), Image.open(io.BytesIO(data)) as frame:  # a failed seek would corrupt `image`
            frame.seek(index)
            is_present = bool(frame.tile)
        if not is_present and is_view:
            raise ValueError(f"the MPO is truncated: its view at index {index} is missing")
        if not is_present:  # editors drop a gain map and leave its entry
            warn_about_source(f"the JPEG lists an image at index {index} that it does not contain")
        elif is_view or ((frame.size, frame.mode) == (image.size, image.mode) and not _is_gain_map(frame)):
            indices.append(index)
    return indices


def _is_gain_map(frame: Any) -> bool:
    return any(namespace in segment for _, segment in frame.applist for namespace in _GAIN_MAP_NAMESPACES)


def _is_thumbnail(image: Image.Image) -> bool:
    return image.format == "TIFF" and bool(image.getexif().get(Tag.NewSubfileType, 0) & 1)


def _has_16_bit_samples(image: Image.Image) -> bool:
    """Return whether a file that is not yet decoded has 16-bit samples, which Pillow truncates in color modes."""
    tiles = getattr(image, "tile", ())
    if image.format == "PPM":
        return any(isinstance(tile.args[-1], int) and tile.args[-1] > 255 for tile in tiles)
    return any(f";16{order}" in str(tile.args) for tile in tiles for order in "BLN")

"""Image encoding. The only metadata written is the color space, DPI, frame timing, software and any GPS tags."""

import io
import struct
import warnings
from collections.abc import Callable
from typing import IO, Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from .color import SRGB_CICP, fit_profile, requires_cicp
from .decoded import DecodedImage, Frame
from .formats import probe_stored_mode
from .jpegxl import encode_jpegxl
from .provenance import build_software_box
from .samples import reduce_to_bit_depth

_PNG_COMPRESSION_LEVEL, _PNG_FILTER = 1, imagecodecs.PNG.FILTER.PAETH
# The libraries' lossy defaults would blur away much of the new detail. None is lossless.
DEFAULT_QUALITY = {"AVIF": 90, "HEIF": 90, "JPEG": 95, "JPEGXL": None, "MPO": 95, "WEBP": 95}
_ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    "AVIF": {"subsampling": "4:4:4"},
    "HEIF": {"chroma": 444},
    "JPEG": {"subsampling": 0},
    "MPO": {"subsampling": 0},
    "PNG": {"compress_level": _PNG_COMPRESSION_LEVEL},  # Pillow's default takes longer than the network
    "WEBP": {"exact": True},  # keeps the color of transparent pixels
}
_PIXEL_ONLY_ENCODERS: dict[str, Callable[[NDArray[Any]], bytes | bytearray]] = {
    "J2K": lambda pixels: _encode_jpeg2000(pixels, "j2k"),
    "JPEG2000": lambda pixels: _encode_jpeg2000(pixels, "jp2"),
    "JPEGLS": imagecodecs.jpegls_encode,
    "JPEGXR": lambda pixels: imagecodecs.jpegxr_encode(pixels, hasalpha=pixels.shape[2:] == (4,)),
    "RGBE": lambda pixels: imagecodecs.rgbe_encode(pixels.astype(np.float32)),
}
_BT601_MATRIX, _BT2020_MATRIX, _BT2020_PRIMARIES = 6, 9, 9  # CICP code points


def encode_image(
    decoded: DecodedImage, file: IO[bytes], image_format: str, quality: int | None = None, software: str | None = None
) -> None:
    """Encode `decoded`. The caller has checked that `image_format` can store it."""
    frames = _convert_channels(decoded, image_format)
    first, options = frames[0], _build_metadata_options(frames[0].info, image_format, software)
    options |= _ENCODER_OPTIONS.get(image_format, {})
    if image_format == "WEBP" and decoded.loop_count is not None and quality is None:
        options |= {"lossless": True, "quality": 0, "method": 1}  # the fastest settings
    elif image_format in DEFAULT_QUALITY:
        options["quality"] = quality or DEFAULT_QUALITY[image_format]
    if image_format == "AVIF" and first.is_gray:
        options["subsampling"] = "4:0:0"
    if image_format == "TIFF":
        _encode_tiff(frames, file, software)
    elif decoded.loop_count is not None:
        _encode_animation(frames, decoded.loop_count, file, image_format, options)
    elif image_format == "PNG":
        _encode_png(first.pixels, file, options)
    elif image_format == "HEIF":
        _encode_heif(frames, file, options)
    elif (data := _encode_with_imagecodecs(first, image_format, options.get("quality"))) is not None:
        has_boxes = image_format in ("AVIF", "JPEG2000", "JPEGXL")
        file.writelines([data, build_software_box(software) if software and has_boxes else b""])
    else:
        image, *others = (Image.fromarray(frame.pixels) for frame in frames)
        image.save(file, image_format, **options, **({"save_all": True, "append_images": others} if others else {}))


def is_encoded_by_imagecodecs(frame: Frame, image_format: str) -> bool:
    """Such a file has no ICC profile and no EXIF. Pillow's AVIF encoder has those, but neither CICP nor 10 bits."""
    if image_format == "AVIF":
        return frame.pixels.dtype != np.uint8 or requires_cicp(frame.info)
    return image_format == "JPEGXL" or image_format in _PIXEL_ONLY_ENCODERS


def _convert_channels(decoded: DecodedImage, image_format: str) -> list[Frame]:
    """Expand gray frames to RGB where the format or the other frames of an animation require it."""
    has_color_frame = decoded.loop_count is not None and not all(frame.is_gray for frame in decoded.frames)
    frames = []
    for frame in decoded.frames:
        if frame.is_gray and (has_color_frame or not _stores_gray(image_format, frame.has_alpha)):
            pixels = np.atleast_3d(frame.pixels)[..., [0, 0, 0, 1][: 3 + frame.has_alpha]]
            frames.append(Frame(pixels, fit_profile(frame.info, is_gray=False)))
        else:
            frames.append(frame)
    return frames


def _stores_gray(image_format: str, has_alpha: bool) -> bool:
    if image_format in ("JPEGLS", "JPEGXR", "RGBE"):
        return image_format != "RGBE" and not has_alpha
    mode = "LA" if has_alpha else "L"
    return image_format in ("J2K", "JPEGXL") or probe_stored_mode(image_format, mode) == mode


def _encode_with_imagecodecs(frame: Frame, image_format: str, quality: int | None) -> bytes | bytearray | None:
    if not is_encoded_by_imagecodecs(frame, image_format):
        return None
    pixels = np.ascontiguousarray(frame.pixels)
    if image_format == "JPEGXL":
        return encode_jpegxl(pixels, quality)
    if image_format != "AVIF":
        return _PIXEL_ONLY_ENCODERS[image_format](pixels)
    bit_depth, (primaries, transfer, matrix) = _select_video_bit_depth(frame), _select_code_points(frame)
    return imagecodecs.avif_encode(
        reduce_to_bit_depth(pixels, bit_depth),
        quality,
        bitspersample=bit_depth,
        primaries=primaries,
        transfer=transfer,
        matrix=matrix,
        speed=6,
    )


def _encode_jpeg2000(pixels: NDArray[Any], codec_format: str) -> bytes | bytearray:
    color_space = imagecodecs.JPEG2K.CLRSPC.GRAY if pixels.shape[2:] < (3,) else imagecodecs.JPEG2K.CLRSPC.SRGB
    return imagecodecs.jpeg2k_encode(pixels, codecformat=codec_format, colorspace=color_space, planar=False)


def _select_video_bit_depth(frame: Frame) -> int:
    return 8 if frame.pixels.dtype == np.uint8 else 10 if frame.info.get("bit_depth", 16) <= 10 else 12


def _select_code_points(frame: Frame) -> tuple[int, int, int]:
    """Return the CICP primaries, transfer function and YCbCr matrix."""
    primaries, transfer = frame.info.get("cicp", SRGB_CICP)[:2]
    return primaries, transfer, _BT2020_MATRIX if primaries == _BT2020_PRIMARIES else _BT601_MATRIX


def _encode_heif(frames: list[Frame], file: IO[bytes], options: dict[str, Any]) -> None:
    from pillow_heif import HeifFile

    heif_file = HeifFile()
    for frame in frames:
        mode, pixels = ("L" if frame.is_gray else "RGB") + "A" * frame.has_alpha, frame.pixels
        if (bit_depth := _select_video_bit_depth(frame)) > 8:
            mode, pixels = f"{mode};{bit_depth}", reduce_to_bit_depth(pixels, bit_depth)
        page = heif_file.add_frombytes(mode, frame.size, pixels.tobytes())
        if "icc_profile" in frame.info:
            page.info["icc_profile"] = frame.info["icc_profile"]
    primaries, transfer, matrix = _select_code_points(frames[0])
    heif_file.save(
        file,
        **{key: options[key] for key in ("quality", "chroma", "exif") if key in options},
        color_primaries=primaries,
        transfer_characteristics=transfer,
        matrix_coefficients=matrix,
        full_range_flag=1,
    )


def _encode_png(pixels: NDArray[Any], file: IO[bytes], options: dict[str, Any]) -> None:
    # libpng with one filter takes under half of Pillow's time, makes a smaller file, and has 16-bit color.
    # imagecodecs writes no metadata, so the chunks after the 33-byte header are copied from a Pillow PNG.
    Image.new("L" if pixels.shape[2:] < (3,) else "RGB", (1, 1)).save(metadata_png := io.BytesIO(), "PNG", **options)
    chunks = metadata_png.getvalue()[33 : metadata_png.getvalue().rindex(b"IDAT") - 4]
    # imagecodecs' own buffer is too small for a narrow, noisy image.
    output_buffer: Any = np.empty(int(1.01 * (pixels.nbytes + len(pixels))) + 1024, np.uint8)
    pixels = np.ascontiguousarray(pixels)
    data = imagecodecs.png_encode(pixels, level=_PNG_COMPRESSION_LEVEL, filter=_PNG_FILTER, out=output_buffer)
    file.writelines([memoryview(data)[:33], chunks, memoryview(data)[33:]])


def _encode_tiff(frames: list[Frame], file: IO[bytes], software: str | None) -> None:
    with tifffile.TiffWriter(file, bigtiff=sum(frame.pixels.nbytes for frame in frames) > 2**32 - 2**25) as writer:
        for frame in frames:
            writer.write(
                frame.pixels,
                photometric="minisblack" if frame.is_gray else "rgb",
                planarconfig="contig" if frame.pixels.ndim == 3 else None,
                extrasamples=["unassalpha"] if frame.has_alpha else None,
                iccprofile=frame.info.get("icc_profile"),
                resolution=frame.info.get("dpi"),
                metadata=None,
                software=software or False,
            )


def _encode_animation(
    frames: list[Frame], loop_count: int, file: IO[bytes], image_format: str, options: dict[str, Any]
) -> None:
    has_alpha = any(frame.has_alpha for frame in frames)
    mode = ("L" if frames[0].is_gray else "RGB") + "A" * has_alpha
    first, *others = (Image.fromarray(frame.pixels).convert(mode) for frame in frames)
    durations = [frame.info["duration"] for frame in frames]
    if image_format != "PNG":  # round the timestamps, so that rounding errors do not accumulate
        resolution_ms = 10 if image_format == "GIF" else 1
        durations = (np.diff(np.round(np.cumsum([0, *durations]) / resolution_ms)) * resolution_ms).astype(int).tolist()
    options |= {"duration": durations, "loop": loop_count}
    if image_format == "GIF":
        first, *others = map(_quantize_for_gif, (first, *others))
        # `optimize` removes the transparent index of an opaque first frame, and decoders then ignore it in later ones.
        options |= {
            "loop": None if loop_count == 1 else max(0, loop_count - 1),
            "disposal": 1 + has_alpha,
            "optimize": not has_alpha,
        }
    elif image_format == "AVIF" and loop_count:
        warnings.warn("an AVIF animation is written to loop infinitely", stacklevel=2)
    first.save(file, image_format, save_all=True, append_images=others, **options)


def _quantize_for_gif(image: Image.Image) -> Image.Image:
    """Quantize to 255 colors, with palette index 255 for pixels whose alpha is below 128."""
    indexed = image.convert("RGB").quantize(255)
    if image.has_transparency_data:
        indexed.paste(255, mask=image.getchannel("A").point(lambda alpha: 255 * (alpha < 128)))
        indexed.putpalette([*(indexed.getpalette() or ()), *[0] * 768][:768])
        indexed.info["transparency"] = 255
    return indexed


def _build_metadata_options(info: dict[str, Any], image_format: str, software: str | None) -> dict[str, Any]:
    exif, chunks = Image.Exif(), _build_color_chunks(info)
    options = {key: info[key] for key in ("icc_profile", "dpi") if info.get(key)}
    if "gps" in info:
        exif[IFD.GPSInfo] = info["gps"]
    if "dpi" in info and image_format in ("AVIF", "HEIF", "WEBP"):  # these formats have no DPI field outside EXIF
        exif.update({Tag.XResolution: info["dpi"][0], Tag.YResolution: info["dpi"][1], Tag.ResolutionUnit: 2})
    if software and image_format == "PNG":
        chunks.add_text("Software", software)
    elif software and image_format in ("GIF", "TGA"):
        options["id_section" if image_format == "TGA" else "comment"] = software.encode()
    elif software:
        exif[Tag.Software] = software
    return options | {"pnginfo": chunks} | ({"exif": exif.tobytes()} if exif else {})


def _build_color_chunks(info: dict[str, Any]) -> PngImagePlugin.PngInfo:
    """Build the PNG color space chunks, which Pillow reads but does not write."""
    chunks = PngImagePlugin.PngInfo()
    for key, chunk in (("gamma", b"gAMA"), ("chromaticity", b"cHRM")):
        if key in info:
            chunks.add(chunk, b"".join(struct.pack(">I", round(v * 100_000)) for v in np.atleast_1d(info[key])))
    if "srgb" in info:
        chunks.add(b"sRGB", bytes([info["srgb"]]))
    if "cicp" in info:
        chunks.add(b"cICP", info["cicp"])
    return chunks

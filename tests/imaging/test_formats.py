"""Which formats are found, read and written, and at which bit depth."""

import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin
from PIL.ExifTags import Base as Tag

import sr_kernels as srk
from sr_kernels.imaging.boxes import build_box
from sr_kernels.imaging.decoded import DecodedImage, Frame
from sr_kernels.imaging.files import read_rgb
from sr_kernels.imaging.formats import get_output_format, get_writable_formats, may_be_image
from sr_kernels.imaging.provenance import is_upscale_result
from sr_kernels.imaging.reading import PillowReader, open_image
from sr_kernels.imaging.writing import write_image, write_image_file

from .conftest import LAYOUTS, PHOTO, RGBA, convert_file, read_frames, write_frame

LOSSY_SUFFIXES = ["avif", "heic", "jpg", "mpo", "webp"]
LOSSLESS_SUFFIXES = ["dds", "j2k", "jls", "jp2", "jxl", "jxr", "png", "qoi", "tga", "tif"]


def encode_with_pillow(image_format, *arrays, **options):
    first, *others = map(Image.fromarray, arrays)
    first.save(file := io.BytesIO(), image_format, save_all=bool(others), append_images=others, **options)
    return file.getvalue()


def encode_heic(samples, bit_depth):
    mode = next(name for name, pixels in LAYOUTS.items() if pixels.shape == samples.shape)
    image = pillow_heif.from_bytes(f"{mode};{bit_depth}", samples.shape[1::-1], samples.tobytes())
    image.save(file := io.BytesIO(), quality=-1, chroma=444, matrix_coefficients=0 if "RGB" in mode else 6)
    return file.getvalue()


ENCODERS = {
    "avif": lambda samples, bit_depth: imagecodecs.avif_encode(samples, 100, bitspersample=bit_depth, speed=10),
    "heic": encode_heic,
    "j2k": lambda samples, bit_depth: imagecodecs.jpeg2k_encode(samples, bitspersample=bit_depth, codecformat="j2k"),
    "jp2": lambda samples, bit_depth: imagecodecs.jpeg2k_encode(samples, bitspersample=bit_depth, codecformat="jp2"),
    "jxl": lambda samples, bit_depth: imagecodecs.jpegxl_encode(samples, bitspersample=bit_depth, lossless=True),
}


def expand_to_rgb(pixels):
    pixels = np.atleast_3d(pixels).astype(float)
    return pixels if pixels.shape[2] > 2 else pixels[..., [0, 0, 0, 1][: 2 + pixels.shape[2]]]


@pytest.mark.parametrize("pixels", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    ("name", "bit_depth"),
    [("avif", 10), ("avif", 12), ("heic", 10), ("j2k", 12), ("jp2", 12), ("jp2", 16), ("jxl", 10), ("jxl", 16)],
)
def test_file_is_read_at_its_bit_depth(save_bytes, name, bit_depth, pixels):
    samples = pixels.astype(np.uint16) << (bit_depth - 8) | 1
    expected = (samples * (65535 / (2**bit_depth - 1))).round().astype(np.uint16)
    path = save_bytes(ENCODERS[name](samples, bit_depth))
    assert may_be_image(path)
    np.testing.assert_array_equal(expand_to_rgb(read_frames(path)[0].pixels), expand_to_rgb(expected))


@pytest.mark.parametrize("pixels", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("suffix", LOSSLESS_SUFFIXES)
def test_lossless_format_round_trips(tmp_path, suffix, pixels):
    (frame,) = read_frames(write_frame(tmp_path / f"a.{suffix}", pixels))
    np.testing.assert_array_equal(expand_to_rgb(frame.pixels), expand_to_rgb(pixels))
    assert "icc_profile" not in frame.info


@pytest.mark.parametrize("pixels", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("suffix", ["j2k", "jls", "jp2", "jxl", "jxr"])
def test_16_bit_srgb_round_trips(tmp_path, suffix, pixels):
    (frame,) = read_frames(write_frame(tmp_path / f"a.{suffix}", samples := pixels * np.uint16(256) + 1))
    np.testing.assert_array_equal(expand_to_rgb(frame.pixels), expand_to_rgb(samples))
    assert "icc_profile" not in frame.info


@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_10_bit_output_requires_input_of_at_most_12_bits(tmp_path, save_bytes, suffix):
    target = convert_file(save_bytes(ENCODERS["jp2"](PHOTO * np.uint16(4), 10)), tmp_path / f"a.{suffix}")
    (frame,) = read_frames(target)
    assert frame.info["bit_depth"] == 10
    assert np.abs(frame.pixels / 65535 * 1023 / 4 - PHOTO).mean() < 2
    assert is_upscale_result(target)
    with pytest.raises(ValueError, match="cannot store 16 bits"):
        convert_file(save_bytes(imagecodecs.png_encode(PHOTO * np.uint16(257))), target)


@pytest.mark.parametrize("suffix", ["hdr", "jxl", "jxr"])
def test_floating_point_format_round_trips(tmp_path, suffix):
    pixels = PHOTO / np.float32(16)
    assert read_frames(write_frame(tmp_path / f"a.{suffix}", pixels))[0].pixels == pytest.approx(pixels, abs=0.07)


def test_12_bit_jpeg(save_bytes):
    content = imagecodecs.jpeg8_encode(PHOTO * np.uint16(16), 100, bitspersample=12, subsampling="444")
    assert np.abs(read_frames(save_bytes(content))[0].pixels / 65535 * 4095 / 16 - PHOTO).max() < 1
    with pytest.raises(ValueError, match="truncated"):
        read_frames(save_bytes(content[:-50]))


def test_recompressed_jpeg_keeps_orientation_and_dpi(save_bytes):
    (exif := Image.Exif())[Tag.Orientation] = 6
    jpeg = encode_with_pillow("JPEG", PHOTO, exif=exif, dpi=(100, 200))
    (frame,) = read_frames(save_bytes(imagecodecs.jpegxl_encode_jpeg(jpeg, usecontainer=True)))
    np.testing.assert_array_equal(frame.pixels, np.rot90(Image.open(io.BytesIO(jpeg)), -1))
    assert frame.info["dpi"] == (200, 100)


@pytest.mark.parametrize("image_format", ["AVIF", "HEIF"])
def test_orientation_is_applied_once(save_bytes, image_format):
    (exif := Image.Exif())[Tag.Orientation] = 6
    content = encode_with_pillow(image_format, PHOTO, exif=exif.tobytes(), quality=95)
    assert np.abs(read_frames(save_bytes(content))[0].pixels.astype(int) - np.rot90(PHOTO, -1)).mean() < 3


@pytest.mark.parametrize(("image_format", "options"), [("MPO", {}), ("HEIF", {"primary_index": 1})])
def test_every_image_of_a_collection_is_kept(tmp_path, save_bytes, image_format, options):
    source = save_bytes(encode_with_pillow(image_format, PHOTO, 255 - PHOTO, **options))
    for suffix in ("tif", "mpo", "heic"):
        means = [frame.pixels.mean() for frame in read_frames(convert_file(source, tmp_path / f"a.{suffix}"))]
        assert means == pytest.approx([PHOTO.mean(), 255 - PHOTO.mean()], abs=2)


def test_jpeg_preview_is_dropped(save_bytes):
    (frame,) = read_frames(save_bytes(encode_with_pillow("MPO", PHOTO, PHOTO[::2, ::2])))
    assert frame.size == (24, 16)


def test_jpeg_without_its_listed_second_image_is_read(save_bytes):
    content = encode_with_pillow("MPO", PHOTO, PHOTO[::2, ::2])
    with pytest.warns(UserWarning, match="does not contain"):
        (frame,) = read_frames(save_bytes(content[: content.rindex(b"\xff\xd8\xff")]))
    np.testing.assert_array_equal(frame.pixels, Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("bit_depth", [8, 10])
def test_avif_is_cropped_to_its_clean_aperture(save_bytes, bit_depth):
    content = ENCODERS["avif"](PHOTO.astype("u1" if bit_depth == 8 else "u2"), bit_depth)
    expected = read_frames(save_bytes(content))[0].pixels[2:12, 4:24]
    # The optional `pixi` property is replaced, and the sizes and offsets that enclose or follow it are adjusted.
    clap, content = build_box(b"clap", struct.pack(">8i", 20, 1, 10, 1, 2, 1, -1, 1)), bytearray(content)
    content[content.index(b"pixi") - 4 : content.index(b"pixi") + 12] = clap
    for offset in (*(content.index(name) - 4 for name in (b"meta", b"iprp", b"ipco")), content.index(b"iloc") + 18):
        struct.pack_into(">I", content, offset, int.from_bytes(content[offset : offset + 4]) + len(clap) - 16)
    content[content.index(b"ipma") + 16] |= 0x80  # essential
    np.testing.assert_array_equal(read_frames(save_bytes(content))[0].pixels, expected)


def test_jpeg_xl_orientation_is_applied_once(save_bytes):
    content = bytes.fromhex("ff0a00700b04c525010802010028004b188b15c249590e1018")  # [[16, 240]] with orientation 6
    assert read_frames(save_bytes(content))[0].pixels.tolist() == [[16], [240]]


def test_full_size_gain_map_is_dropped(save_bytes):
    (frame,) = read_frames(save_bytes(imagecodecs.ultrahdr_encode((RGBA / 64).astype(np.float16))))
    assert frame.size == (24, 16)


def test_bc6h_texture_is_read_as_float(save_bytes):
    header = bytearray(encode_with_pillow("DDS", PHOTO[:4, :4], pixel_format="BC5")[:148])
    struct.pack_into("<I", header, 128, 95)  # DXGI_FORMAT_BC6H_UF16
    block = (3 | sum(600 << 5 + 10 * i for i in range(6))).to_bytes(16, "little")  # one region, equal 10-bit endpoints
    expected = np.uint16((600 * 64 + 32) * 31 // 64).view(np.float16)
    assert expected > 1
    np.testing.assert_array_equal(read_frames(save_bytes(header + block))[0].pixels, np.full((4, 4, 3), expected))


def build_cube_map():
    content = bytearray(encode_with_pillow("DDS", PHOTO))
    struct.pack_into("<I", content, 112, 0xFE00)
    return content


@pytest.mark.parametrize(
    ("encode", "message"),
    [
        (build_cube_map, "cube map"),
        (lambda: encode_with_pillow("SGI", PHOTO[..., 0], bpc=2), "above 8 bits"),
        (lambda: imagecodecs.jpeg2k_encode(PHOTO.astype(np.int16)), "signed"),
        (lambda: imagecodecs.jpegxl_encode(np.stack([PHOTO, PHOTO[::-1]])), "animated JPEG XL"),
        (lambda: ENCODERS["avif"](PHOTO.astype(np.uint16), 10).replace(b"colr", b"free"), "whether it is HDR"),
    ],
)
def test_file_that_would_be_misread_is_rejected(save_bytes, encode, message):
    with pytest.raises(ValueError, match=message):
        read_frames(save_bytes(encode()))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("image_format", ["AVIF", "GIF", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("as_pil_image", [False, True])
def test_truncated_animation_never_loses_frames(save_bytes, image_format, as_pil_image):
    content = encode_with_pillow(image_format, *(np.full((2, 2, 3), 80 * i, np.uint8) for i in range(3)), duration=50)
    expected = [frame.pixels.tolist() for frame in read_frames(save_bytes(content))]
    assert len(expected) == 3
    for length in range(0, len(content), 7 if image_format == "AVIF" else 1):
        try:
            frames = (
                PillowReader(Image.open(io.BytesIO(content[:length]))).read().frames
                if as_pil_image
                else read_frames(save_bytes(content[:length]))
            )
        except Exception:
            continue
        assert [frame.pixels.tolist() for frame in frames] == expected, f"truncated to {length} bytes"


def test_truncated_gif_is_rejected_as_pil_image():
    content = encode_with_pillow("GIF", PHOTO, 255 - PHOTO, duration=50)
    with pytest.raises(ValueError, match="GIF is truncated"):
        srk.upscale(Image.open(io.BytesIO(content[: content.rindex(b"\x21\xf9\x04")])), srk.models.FECAN(blocks=0))


def test_png_with_large_xmp_block(save_bytes):
    (chunks := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "<li>a</li>" * 500_000, zip=True)
    path = save_bytes(encode_with_pillow("PNG", PHOTO, pnginfo=chunks))
    with open_image(path) as reader:
        np.testing.assert_array_equal(read_frames(path)[0].pixels, PHOTO)
        assert PngImagePlugin.MAX_TEXT_CHUNK == PngImagePlugin.MAX_TEXT_MEMORY  # one reader is still open
        np.testing.assert_array_equal(reader.read().frames[0].pixels, PHOTO)
    with pytest.raises(ValueError, match="MAX_TEXT_CHUNK"):  # the application's limit is in force again
        Image.open(io.BytesIO(path.read_bytes()))


def test_error_names_the_heic_extra(tmp_path, save_bytes, monkeypatch):
    path = save_bytes(encode_with_pillow("HEIF", PHOTO))
    monkeypatch.delitem(Image.OPEN, "HEIF")
    monkeypatch.setattr(Image, "ID", [name for name in Image.ID if name != "HEIF"])
    monkeypatch.delitem(Image.EXTENSION, ".heic")
    assert may_be_image(path)
    with pytest.raises(ValueError, match=r"sr_kernels\[heic\]"):
        read_frames(path)
    with pytest.raises(ValueError, match=r"sr_kernels\[heic\]"):
        get_output_format(tmp_path / "a.heic")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.JXL", b"", True),
        ("a.RAF", b"FUJIFILMCCD-RAW 0201", True),
        ("a", encode_with_pillow("JPEG", PHOTO)[:30], True),
        ("a.bin", encode_with_pillow("DDS", PHOTO), True),
        ("a.txt", b"BM is how this sentence begins", False),
        ("a.mp4", b"\0\0\0\x18ftypisom", False),
        ("empty", b"", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_may_be_image(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert may_be_image(tmp_path / name) == expected


def test_writable_formats_exclude_those_that_change_size_or_colors():
    formats = get_writable_formats()
    assert {f".{suffix}" for suffix in LOSSY_SUFFIXES + LOSSLESS_SUFFIXES} <= formats.keys()
    assert not {".h5", ".icns", ".ico", ".pdf", ".psd", ".xbm"} & formats.keys()


@pytest.mark.parametrize("suffix", [*LOSSY_SUFFIXES, "gif", "jp2", "jxl", "png", "tga", "tif"])
def test_only_upscale_results_are_tagged(tmp_path, suffix):
    path = write_frame(tmp_path / f"a.{suffix}", PHOTO)
    assert is_upscale_result(path)
    write_image(Image.fromarray(PHOTO), path)
    assert not is_upscale_result(path)


@pytest.mark.parametrize("suffix", [*LOSSY_SUFFIXES, "jxl"])
def test_quality_sets_error_of_lossy_format(tmp_path, suffix):
    frames = [read_frames(write_frame(tmp_path / f"a.{suffix}", PHOTO, quality))[0] for quality in (20, 95)]
    low_quality_error, high_quality_error = (np.abs(frame.pixels.astype(int) - PHOTO).mean() for frame in frames)
    assert high_quality_error < min(3, low_quality_error)


@pytest.mark.parametrize(("name", "quality", "message"), [("a.png", 80, "PNG has no quality"), ("a.jpg", 0, "1 to")])
def test_invalid_quality_is_rejected(tmp_path, name, quality, message):
    with pytest.raises(ValueError, match=message):
        write_frame(tmp_path / name, PHOTO, quality)


@pytest.mark.parametrize("suffix", ["avif", "heic", "webp"])
def test_lossy_format_keeps_color_under_zero_alpha(tmp_path, suffix):
    (frame,) = read_frames(write_frame(tmp_path / f"a.{suffix}", RGBA * np.uint8([1, 1, 1, 0])))
    assert np.abs(frame.pixels[..., :3].astype(int) - PHOTO).mean() < 3


@pytest.mark.parametrize(
    ("suffix", "dpi"), [("jpg", 70_000), ("jpg", 0.4), ("png", 1e9), ("tif", 1e12), ("webp", 1e12)]
)
def test_dpi_out_of_range_is_dropped_with_warning(tmp_path, suffix, dpi):
    with pytest.warns(UserWarning, match="without its DPI"):
        path = write_frame(tmp_path / f"a.{suffix}", PHOTO, dpi=(dpi, dpi))
    assert read_frames(path)[0].info.get("dpi", (72, 72)) == (72, 72)  # Pillow's default for a JPEG with EXIF


@pytest.mark.parametrize(
    ("name", "duration", "loop_count"), [("a.gif", 700_000, 0), ("a.webp", 2**24, 0), ("a.webp", 50, 65536)]
)
def test_timing_out_of_range_is_rejected(tmp_path, name, duration, loop_count):
    frames = [Frame(pixels, {"duration": duration}) for pixels in (PHOTO, 255 - PHOTO)]
    with pytest.raises(ValueError, match="its limit is"):
        write_image_file(DecodedImage(frames, loop_count), tmp_path / name)


@pytest.mark.parametrize("metadata", [{"icc_profile": b"x" * 200}, {"exif": b"Exif\0\0MM\0*"}], ids=["icc", "exif"])
def test_warning_about_corrupt_metadata_names_each_file(tmp_path, metadata):
    paths = [tmp_path / "a.png", tmp_path / "b.png"]
    for path in paths:
        path.write_bytes(encode_with_pillow("PNG", PHOTO, **metadata))
        with pytest.warns(UserWarning, match=rf"{path.name}: the image's .* is corrupt"):
            np.testing.assert_array_equal(read_frames(path)[0].pixels, PHOTO)


@pytest.mark.parametrize(
    ("info", "description"),
    [
        ({"cicp": bytes([9, 16, 0, 1])}, "CICP primaries=9, transfer=16, HDR"),
        ({"gamma": 1.0}, "gamma=1.0"),
        ({"icc_profile": imagecodecs.cms_profile("adobergb")}, "ICC profile '.+'"),
    ],
)
def test_error_names_color_space(tmp_path, info, description):
    with pytest.raises(ValueError, match=rf"color space \({description}\)"):
        write_frame(tmp_path / "a.bmp", PHOTO, **info)


def test_10_bit_photo_is_rounded_where_8_bits_are_required(tmp_path):
    source = write_frame(tmp_path / "a.avif", PHOTO.astype(np.uint16) * 257, bit_depth=10)
    expected = np.round(read_frames(source)[0].pixels / 257)
    with pytest.warns(UserWarning, match=r"a\.bmp cannot store 10 bits per channel"):
        target = convert_file(source, tmp_path / "a.bmp")
    np.testing.assert_array_equal(read_frames(target)[0].pixels, expected)
    np.testing.assert_array_equal(read_rgb(source), expected)


@pytest.mark.parametrize("layout", ["RGB", "RGBA"])
@pytest.mark.parametrize("missing_byte_count", [8, 200])
def test_truncated_jpeg_xr_is_rejected(tmp_path, save_bytes, layout, missing_byte_count):
    content = write_frame(tmp_path / "a.jxr", LAYOUTS[layout]).read_bytes()
    with pytest.raises(ValueError, match="JPEG XR is truncated"):
        read_frames(save_bytes(content[:-missing_byte_count]))

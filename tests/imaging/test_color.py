"""An output looks like its input, or is rejected."""

import io

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, PngImagePlugin
from PIL.ExifTags import IFD, Interop
from PIL.ExifTags import Base as Tag

import sr_kernels as srk
from sr_kernels.imaging.boxes import build_box, iter_boxes

from .conftest import PHOTO, convert_file, read_frames, write_frame

ADOBE_RGB, SRGB = imagecodecs.cms_profile("adobergb"), imagecodecs.cms_profile("srgb")
P3_COLOR, P3_COLOR_IN_SRGB = (234, 51, 35), (255, 0, 0)
# Single pixels that cjxl encoded losslessly, because imagecodecs cannot declare a color space.
JXL_P3 = "ff0a00101090c98d0802010034004b188b15c249d6e501c44cbf1b"
JXL_PQ = "ff0a00100104e4d1230e07000000800802010034004b188b15c249d6e501c44cbf1b"
JXL_ADOBE_PRIMARIES = "ff0a001010902000e204222140d12cb86a013e4980a99343ac08020802010038004b188b15c2491ee601f6e0cb8402"
JXL_ICC_HEADER = "ff0a001010c25bc5809c980820ac64db142d6d48b339dfcf"


def render_as_srgb(path):
    """Return the first pixel as a viewer that applies ICC profiles shows it."""
    with Image.open(path) as image:
        profile = io.BytesIO(image.info["icc_profile"])
        return ImageCms.profileToProfile(image, profile, io.BytesIO(SRGB), outputMode="RGB").getpixel((0, 0))


def encode_with_cicp(image_format, color, primaries, transfer):
    pixels, file = np.full((16, 16, 3), color, np.uint8), io.BytesIO()
    if image_format == "AVIF":
        return imagecodecs.avif_encode(pixels, 100, primaries=primaries, transfer=transfer, speed=10)
    if image_format == "HEIF":
        code_points = {"color_primaries": primaries, "transfer_characteristics": transfer, "matrix_coefficients": 0}
        pillow_heif.from_bytes("RGB", (16, 16), pixels.tobytes()).save(file, quality=-1, chroma=444, **code_points)
    else:
        (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([primaries, transfer, 0, 1]))
        Image.fromarray(pixels).save(file, "PNG", pnginfo=chunks)
    return file.getvalue()


@pytest.mark.parametrize("image_format", ["AVIF", "HEIF", "PNG"])
def test_display_p3_keeps_its_appearance(tmp_path, save_bytes, image_format):
    source = save_bytes(encode_with_cicp(image_format, P3_COLOR, 12, 13))
    for suffix in ("png", "tif", "jpg", "avif", "heic"):
        assert render_as_srgb(convert_file(source, tmp_path / f"a.{suffix}")) == pytest.approx(P3_COLOR_IN_SRGB, abs=6)
    for suffix in ("bmp", "jxl"):
        with pytest.raises(ValueError, match="color space"):
            convert_file(source, tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
@pytest.mark.parametrize("image_format", ["AVIF", "HEIF", "PNG"])
def test_hdr_is_never_written_as_srgb(tmp_path, save_bytes, image_format, transfer):
    source = save_bytes(encode_with_cicp(image_format, 130, 9, transfer))
    assert b"cICP" + bytes([9, transfer, 0, 1]) in convert_file(source, tmp_path / "a.png").read_bytes()
    for suffix in ("avif", "heic"):
        assert b"nclx" + bytes([0, 9, 0, transfer]) in convert_file(source, tmp_path / f"a.{suffix}").read_bytes()
    for suffix in ("jpg", "jxl", "tif", "webp"):
        with pytest.raises(ValueError, match="color space"):
            convert_file(source, tmp_path / f"a.{suffix}")
    with Image.open(source) as image, pytest.raises(ValueError, match="use upscale_files"):
        srk.upscale(image, srk.models.FECAN(blocks=0))


@pytest.mark.parametrize(("primaries", "transfer"), [(1, 13), (2, 2)])
def test_srgb_and_unspecified_code_points_fit_any_format(tmp_path, save_bytes, primaries, transfer):
    source = save_bytes(encode_with_cicp("AVIF", P3_COLOR, primaries, transfer))
    assert tuple(read_frames(convert_file(source, tmp_path / "a.bmp"))[0].pixels[0, 0]) == P3_COLOR


@pytest.mark.parametrize(
    ("color_space", "index", "expected"), [(65535, "R03", True), (2, None, True), (1, "R98", False)]
)
def test_exif_adobe_rgb_mark(tmp_path, color_space, index, expected):
    exif = Image.Exif()
    exif[IFD.Exif] = {Tag.ColorSpace: color_space} | ({IFD.Interop: {Interop.InteropIndex: index}} if index else {})
    Image.new("RGB", (8, 8), (144, 255, 60)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    target = convert_file(tmp_path / "a.jpg", tmp_path / "a.png")
    assert (b"iCCP" in target.read_bytes()) == expected
    if expected:
        assert render_as_srgb(target) == pytest.approx((0, 255, 0), abs=12)


@pytest.mark.parametrize(
    ("mode", "target"), [("L", "png"), ("L", "webp"), ("L", "avif"), ("L", "heic"), ("RGB", "png")]
)
@pytest.mark.parametrize("profile_type", ["gray", "rgb"])
def test_profile_is_converted_to_fit_output_channels(tmp_path, mode, target, profile_type):
    geometry = {"whitepoint": (0.3127, 0.329), "primaries": (0.64, 0.33, 0.21, 0.71, 0.15, 0.06)}
    profile = imagecodecs.cms_profile(profile_type, gamma=1.0, **(geometry if profile_type == "rgb" else {}))
    Image.new("L", (16, 16), 55).convert(mode).save(tmp_path / "a.tif", icc_profile=profile)
    # A linear 55 is an sRGB 128.
    assert render_as_srgb(convert_file(tmp_path / "a.tif", tmp_path / f"a.{target}")) == pytest.approx([128] * 3, abs=2)


@pytest.mark.parametrize(("content", "expected"), [(JXL_P3, P3_COLOR_IN_SRGB), (JXL_ADOBE_PRIMARIES, (0, 255, 0))])
def test_jpeg_xl_keeps_its_appearance(tmp_path, save_bytes, content, expected):
    target = convert_file(save_bytes(bytes.fromhex(content)), tmp_path / "a.png")
    assert render_as_srgb(target) == pytest.approx(expected, abs=8)


def test_jpeg_xl_keeps_hdr(tmp_path, save_bytes):
    target = convert_file(save_bytes(bytes.fromhex(JXL_PQ)), tmp_path / "a.png")
    assert b"cICP" + bytes([9, 16, 0, 1]) in target.read_bytes()


def test_jpeg_xl_with_icc_profile_is_rejected(save_bytes):
    with pytest.raises(ValueError, match="ICC profile"):
        read_frames(save_bytes(bytes.fromhex(JXL_ICC_HEADER)))


def test_lab_is_converted_without_its_profile(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    Image.fromarray(PHOTO).convert("LAB").save(tmp_path / "a.tif", icc_profile=profile)
    (frame,) = read_frames(tmp_path / "a.tif")
    assert "icc_profile" not in frame.info
    assert np.abs(frame.pixels.astype(int) - PHOTO).mean() < 1  # the error of 8-bit Lab


@pytest.mark.parametrize(("profile", "message"), [(imagecodecs.cms_profile("xyz"), "is for XYZ"), (b"x", "corrupt")])
def test_invalid_profile_is_ignored_with_warning(tmp_path, profile, message):
    Image.fromarray(PHOTO).save(tmp_path / "a.jpg", icc_profile=profile)
    with pytest.warns(UserWarning, match=message):
        assert "icc_profile" not in read_frames(tmp_path / "a.jpg")[0].info


@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257)])
def test_jpeg2000_keeps_icc_profile(save_bytes, factor):
    def replace_color_box(data):
        for box_type, payload in iter_boxes(data):
            content = b"".join(replace_color_box(payload)) if box_type == b"jp2h" else bytes(payload)
            yield build_box(box_type, b"\2\0\0" + ADOBE_RGB if box_type == b"colr" else content)

    content = imagecodecs.jpeg2k_encode(PHOTO * factor, codecformat="jp2")
    (frame,) = read_frames(save_bytes(b"".join(replace_color_box(memoryview(content)))))
    np.testing.assert_array_equal(frame.pixels, PHOTO * factor, strict=True)
    assert frame.info["icc_profile"] == ADOBE_RGB


@pytest.mark.parametrize(
    ("suffix", "info"),
    [
        ("jpg", {"chromaticity": (0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)}),
        ("dds", {"icc_profile": ADOBE_RGB}),
    ],
)
def test_wide_gamut_is_rejected_by_format_that_cannot_declare_it(tmp_path, suffix, info):
    write_frame(tmp_path / f"srgb.{suffix}", PHOTO, icc_profile=SRGB)
    with pytest.raises(ValueError, match="color space"):
        write_frame(tmp_path / f"a.{suffix}", PHOTO, **info)

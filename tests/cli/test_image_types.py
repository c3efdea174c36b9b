"""The pixels and metadata that `upscale` writes for each type of image file."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag
from skimage import data as photos

import sr_kernels as srk
from sr_kernels.imaging.files import read_rgb
from sr_kernels.imaging.writing import write_image

from .conftest import list_files, load_image

PHOTO = photos.chelsea()[100:111, 150:163]
RGBA = np.dstack([PHOTO, np.linspace(0, 255, 13).astype(np.uint8)[None].repeat(11, 0)])
CHANNELS = {"gray": 1, "gray and alpha": [1, 3], "RGB": slice(3), "RGBA": slice(4)}
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
MODEL = srk.create_model("fecan-tiny", pretrained=True)


@pytest.fixture
def run_upscale(run_cli):
    def run_and_check(source, *options, expected_warning=""):
        result = run_cli("upscale", source, "--device=cpu", *options)
        assert result.exit_code == 0
        assert expected_warning in result.err if expected_warning else not result.err

    return run_and_check


def assert_is_upscaled(actual, pixels):
    np.testing.assert_array_equal(actual, srk.upscale(pixels, MODEL), strict=True)


def write_tiff(path, pixels, **options):
    channels = np.atleast_3d(pixels).shape[2]
    defaults = {
        "photometric": "rgb" if channels > 2 else "minisblack",
        "extrasamples": ["unassalpha"] * (1 - channels % 2),
    }
    tifffile.imwrite(path, pixels, **(defaults | {"planarconfig": "contig" if channels > 1 else None} | options))


@pytest.mark.parametrize("size", [(1, 1), (1, 301), (301, 2)])
def test_extreme_image_sizes(run_upscale, size):
    Image.new("RGB", size, (90, 140, 30)).save("a.png")
    run_upscale("a.png")
    assert load_image("a_x4.png").size == (4 * size[0], 4 * size[1])


@pytest.mark.parametrize("suffix", ["avif", "dds", "heic", "jp2", "jxl", "mpo"])
def test_format_is_upscaled_to_itself(run_upscale, suffix):
    write_image(Image.new("RGB", (3, 1), (90, 140, 30)), Path(f"a.{suffix}"))
    run_upscale(f"a.{suffix}", "-o", f"b.{suffix}")
    assert read_rgb(Path(f"b.{suffix}")) == pytest.approx(np.full((4, 12, 3), (90, 140, 30)), abs=6)


def test_palette_transparency_is_preserved(run_upscale):
    image = Image.fromarray(PHOTO).quantize(7)
    image.save("a.gif", transparency=image.getpixel((0, 0)))
    run_upscale("a.gif")
    assert_is_upscaled(np.asarray(load_image("a_x4.png")), np.asarray(load_image("a.gif").convert("RGBA")))


@pytest.mark.parametrize("channels", CHANNELS.values(), ids=CHANNELS)
@pytest.mark.parametrize("source", ["png", "tif"])
@pytest.mark.parametrize("target", ["png", "tif"])
def test_16_bit_depth_is_preserved_for_small_values(run_upscale, channels, source, target):
    pixels = np.ascontiguousarray(RGBA[..., channels]).astype(np.uint16)
    imagecodecs.imwrite("a.png", pixels) if source == "png" else write_tiff("a.tif", pixels, compression="lzw")
    run_upscale(f"a.{source}", "-o", f"b.{target}")
    assert_is_upscaled(imagecodecs.imread("b.png") if target == "png" else tifffile.imread("b.tif"), pixels)


@pytest.mark.parametrize("channels", CHANNELS.values(), ids=CHANNELS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_dtype_is_preserved(run_upscale, channels, dtype):
    write_tiff("a.tiff", pixels := (RGBA[..., channels] / 255).astype(dtype))
    run_upscale("a.tiff")
    assert_is_upscaled(tifffile.imread("a_x4.tif"), pixels)


def test_floats_above_one_are_not_clipped(run_upscale, run_cli):
    pixels = PHOTO / np.float32(255)
    pixels[:5] = 40
    write_tiff("a.tif", pixels)
    run_upscale(
        "a.tif", expected_warning=f"a.tif: values range from {pixels.min():.3g} to 40; their part beyond 0 to 1"
    )
    assert tifffile.imread("a_x4.tif")[:12] == pytest.approx(40, abs=0.2)
    write_tiff("nan.tif", pixels * np.nan)
    assert "contains NaN" in run_cli("upscale", "nan.tif").err


RGBA_16_BIT = RGBA * np.uint16(257)
PREMULTIPLIED = np.dstack([RGBA_16_BIT[..., :3] // 257 * 85, np.full((11, 13), 85 * 257, np.uint16)])


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (
            RGBA_16_BIT[..., :3].transpose(2, 0, 1),
            {"photometric": "rgb", "planarconfig": "separate"},
            RGBA_16_BIT[..., :3],
        ),
        (
            RGBA_16_BIT[..., :3],
            {"photometric": "rgb", "byteorder": ">", "bigtiff": True, "tile": (16, 16)},
            RGBA_16_BIT[..., :3],
        ),
        (PHOTO, {"photometric": "rgb", "compression": "png"}, PHOTO),
        (
            PREMULTIPLIED,
            {"photometric": "rgb", "extrasamples": [1]},
            np.dstack([PHOTO * np.uint16(255), PREMULTIPLIED[..., 3]]),
        ),
        (~RGBA_16_BIT[..., 0], {"photometric": "miniswhite"}, RGBA_16_BIT[..., 0]),
        (np.rot90(RGBA_16_BIT[..., 0]), {"extratags": [(Tag.Orientation, "H", 1, 6)]}, RGBA_16_BIT[..., 0]),
    ],
    ids=["planar", "big-endian tiles", "new codec", "premultiplied", "inverted", "rotated"],
)
def test_tiff_storage_variants(run_upscale, stored, options, expected):
    tifffile.imwrite("a.tif", stored, **options)
    run_upscale("a.tif")
    assert_is_upscaled(imagecodecs.imread("a_x4.png"), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_tiff_that_would_lose_pages_or_bands_is_rejected(run_cli, dtype):
    tifffile.imwrite("partial.tif", np.ones((6, 10, 12), dtype))
    Path("partial.tif").write_bytes(Path("partial.tif").read_bytes()[:-400])
    tifffile.imwrite("stack.tif", np.ones((6, 10, 12), dtype), imagej=True, truncate=True)
    tifffile.imwrite("bands.tif", PHOTO.astype(dtype), photometric="minisblack", planarconfig="contig")
    errors = run_cli("upscale", ".", "-o", "out").err.splitlines()
    assert [word in line for word, line in zip(("3 bands", "truncated", "headers"), errors, strict=True)] == [True] * 3


def test_tiff_fourth_sample_defaults_to_alpha(run_upscale):
    tifffile.imwrite("a.tif", RGBA_16_BIT, photometric="rgb", extrasamples=["unspecified"], byteorder="<")
    run_upscale("a.tif", expected_warning="neither color nor alpha")
    assert_is_upscaled(imagecodecs.imread("a_x4.png"), RGBA_16_BIT[..., :3])
    Path("b.tif").write_bytes(Path("a.tif").read_bytes().replace(b"\x52\x01\x03\x00", b"\xe8\xfd\x03\x00"))  # no tag
    run_upscale("b.tif")
    assert_is_upscaled(imagecodecs.imread("b_x4.png"), RGBA_16_BIT)


def test_transparent_float_pixels_do_not_bleed(run_upscale):
    pixels = np.full((8, 8, 4), 0.5, np.float32)
    pixels[:, 4:] = 50, 0, 0, 0
    write_tiff("a.tif", pixels)
    run_upscale("a.tif", expected_warning="only interpolated")
    assert tifffile.imread("a_x4.tif")[:, :18, :3] == pytest.approx(0.5, abs=0.02)
    assert tifffile.imread("a_x4.tif")[:, 24:, 0] == pytest.approx(50)


def test_corrupt_metadata_is_ignored_with_warning(run_upscale):
    Image.fromarray(PHOTO).save("a.png", exif=b"Exif\0\0no TIFF header")
    run_upscale("a.png", expected_warning="EXIF data is corrupt")
    Image.fromarray(PHOTO).convert("CMYK").save("b.tif", icc_profile=PROFILE, dpi=(0, 0))
    run_upscale("b.tif", expected_warning="not a CMYK profile")
    for name in ("a_x4.png", "b_x4.png"):
        assert_is_upscaled(np.asarray(load_image(name)), PHOTO)
        assert list(load_image(name).info) == ["Software"]


@pytest.mark.parametrize("source", ["a.webp", "a.tif"])
def test_exif_resolution_is_transposed_with_image(run_upscale, source):
    exif = Image.Exif()
    exif.update({Tag.Orientation: 6, Tag.XResolution: 100, Tag.YResolution: 200, Tag.ResolutionUnit: 2})
    Image.fromarray(PHOTO).save(source, exif=exif)
    run_upscale(source)
    assert load_image("a_x4.png").info["dpi"] == pytest.approx((800, 400), abs=0.1)


def test_png_cicp_chunk_is_preserved(run_upscale, run_cli):
    (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([9, 16, 0, 1]))
    Image.fromarray(PHOTO).save("a.png", pnginfo=chunks)
    run_upscale("a.png")
    assert b"cICP" + bytes([9, 16, 0, 1]) in Path("a_x4.png").read_bytes()
    assert "color space" in run_cli("upscale", "a.png", "-o", "b.jpg").err


def test_16_bit_netpbm(run_cli):
    Path("gray.pgm").write_bytes(b"P5 4 4 65535 " + b"\xc0\x00" * 16)
    Path("color.ppm").write_bytes(b"P6 4 4 65535 " + b"\xc0\x00" * 48)
    assert "color.ppm: above 8 bits" in run_cli("upscale", ".", "-o", "out").err
    assert_is_upscaled(np.asarray(load_image("out/gray_x4.png")), np.full((4, 4), 0xC000, np.uint16))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_orientation_is_applied(run_upscale, orientation, suffix):
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    Image.fromarray(PHOTO).save(f"a.{suffix}", exif=exif)
    run_upscale(f"a.{suffix}")
    assert_is_upscaled(
        np.asarray(load_image("a_x4.png")), np.asarray(ImageOps.exif_transpose(load_image(f"a.{suffix}")))
    )
    assert not load_image("a_x4.png").getexif()


@pytest.mark.parametrize("target", ["b.png", "b.jpg", "b.tif", "b.webp", "b.avif"])
def test_upscale_keeps_icc_and_dpi_and_drops_gps(run_upscale, target):
    exif = Image.Exif()
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (48.0, 8.0, 15.0)}
    Image.fromarray(PHOTO).save("a.jpg", icc_profile=PROFILE, dpi=(150, 300), exif=exif)
    run_upscale("a.jpg", "-o", target)
    with Image.open(target) as result:
        tags = result.getexif()
        assert result.info["icc_profile"] == PROFILE
        assert (result.info.get("dpi") or (tags[Tag.XResolution], tags[Tag.YResolution])) == pytest.approx(
            (600, 1200), abs=0.1
        )
        assert IFD.GPSInfo not in tags
    run_upscale(
        "a.jpg", "-o", target, "--overwrite", "--keep-gps", expected_warning="without its GPS" * (target == "b.tif")
    )
    if target != "b.tif":
        assert load_image(target).getexif().get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] == (48, 8, 15)


def test_16_bit_png_keeps_icc_and_dpi(run_upscale):
    write_tiff("a.tif", RGBA_16_BIT, iccprofile=PROFILE, resolution=(100, 100), resolutionunit="centimeter")
    run_upscale("a.tif")
    assert load_image("a_x4.png").info == {
        "icc_profile": PROFILE,
        "dpi": pytest.approx((1016, 1016)),
        "Software": "sr_kernels upscale",
    }


def test_cmyk_is_converted_through_icc_profile(run_upscale, monkeypatch):
    """Pillow cannot make a CMYK profile, so a mock of the conversion checks which profile it receives."""

    def convert_profile(image, profile, *_, **__):
        assert (image.mode, profile.getvalue()) == ("CMYK", b"cmyk")
        (result := Image.fromarray(PHOTO)).info["icc_profile"] = PROFILE
        return result

    monkeypatch.setattr(ImageCms, "profileToProfile", convert_profile)
    Image.new("CMYK", (13, 11)).save("a.jpg", icc_profile=b"cmyk")
    run_upscale("a.jpg")
    assert_is_upscaled(np.asarray(load_image("a_x4.png")), PHOTO)
    assert load_image("a_x4.png").info["icc_profile"] == PROFILE


def test_cmyk_with_alpha(run_upscale):
    cmyk = np.dstack([255 - PHOTO, np.zeros((11, 13), np.uint8), RGBA[..., 3]])
    tifffile.imwrite("a.tif", cmyk, photometric="separated", extrasamples=["unassalpha"], planarconfig="contig")
    run_upscale("a.tif")
    assert_is_upscaled(np.asarray(load_image("a_x4.png")), RGBA)


def read_animation(path):
    with Image.open(path) as image:
        loop = image.info.get("loop")
        frames = [
            (np.asarray(frame.convert("RGBA")), frame.info.get("duration")) for frame in ImageSequence.Iterator(image)
        ]
    return [pixels for pixels, _ in frames], [duration for _, duration in frames], loop


def save_animation(path, **options):
    """Save a square that moves over a transparent background."""
    first, *others = frames = [Image.new("RGBA", (24, 8)) for _ in range(3)]
    for i, frame in enumerate(frames):
        frame.paste((200, 80 * i, 40, 255), (8 * i, 0, 8 * i + 8, 8))
    disposal = {"disposal": 2} if path.endswith("gif") else {}
    first.save(path, save_all=True, append_images=others, duration=[40, 70, 100], lossless=True, **disposal, **options)


@pytest.mark.parametrize(
    ("suffix", "loop"), [("gif", None), ("gif", 0), ("gif", 3), ("png", 2), ("webp", 0), ("webp", 5)]
)
def test_animation_keeps_frames_timing_and_loop_count(run_upscale, suffix, loop):
    save_animation(f"a.{suffix}", loop=loop)
    run_upscale(f"a.{suffix}")
    frames, *timing = read_animation(f"a_x4.{suffix}")
    assert timing == [[40, 70, 100], loop]
    for i, frame in enumerate(frames):
        assert frame[16, 16::32, 3].tolist() == [255 * (j == i) for j in range(3)]
        assert frame[16, 16 + 32 * i, :3].tolist() == pytest.approx((200, 80 * i, 40), abs=8)


@pytest.mark.parametrize(
    ("source", "loop", "target", "expected"),
    [("a.gif", None, "b.png", 1), ("a.gif", 2, "b.webp", 3), ("a.png", 1, "b.gif", None)],
)
def test_loop_count_is_converted_between_formats(run_upscale, source, loop, target, expected):
    save_animation(source, loop=loop)
    run_upscale(source, "-o", target)
    assert read_animation(target)[2] == expected


def test_gif_keeps_transparency_after_opaque_first_frame(run_upscale):
    first, second = Image.new("RGBA", (16, 8), (0, 0, 250, 255)), Image.new("RGBA", (16, 8))
    second.paste((200, 0, 0, 255), (0, 0, 8, 8))
    first.save("a.gif", save_all=True, append_images=[second], disposal=2, duration=50)
    run_upscale("a.gif")
    assert [frame[16, 16::32, 3].tolist() for frame in read_animation("a_x4.gif")[0]] == [[255, 255], [255, 0]]


def test_duration_rounding_preserves_total_duration(run_upscale):
    first, *others = (Image.new("L", (2, 2), 40 * i) for i in range(6))
    first.save("a.png", save_all=True, append_images=others, duration=1000 / 30)
    run_upscale("a.png", "-o", "b.gif")
    assert read_animation("b.gif")[1] == [30, 40, 30, 30, 40, 30]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_multi_page_tiff_keeps_pages_and_drops_thumbnails(run_upscale, dtype):
    pages = [PHOTO.astype(dtype), PHOTO[:5, :7, 0].astype(dtype)]
    with tifffile.TiffWriter("a.tif") as writer:
        for page, is_thumbnail in ((pages[0][::2, ::2], 1), (pages[0], 0), (pages[1], 0)):
            writer.write(page, subfiletype=is_thumbnail, metadata=None)
    run_upscale("a.tif")
    with tifffile.TiffFile("a_x4.tif") as result:
        for actual, page in zip(result.pages, pages, strict=True):
            assert_is_upscaled(actual.asarray(), page)


@pytest.mark.parametrize("target", ["b.jpg", "b.gif", "b.bmp"])
def test_alpha_is_composited_over_white_if_unsupported(run_upscale, target):
    Image.new("RGBA", (5, 5), (200, 0, 0, 0)).save("a.png")
    run_upscale("a.png", "-o", target, expected_warning="composited over white")
    assert np.min(load_image(target).convert("RGB")) == 255


def test_format_is_detected_from_contents(run_upscale):
    write_tiff("a.JPG", RGBA_16_BIT)
    run_upscale("a.JPG")
    assert_is_upscaled(imagecodecs.imread("a_x4.png"), RGBA_16_BIT)


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("pngsuite/g03n2c08.png", "a.jpg", "color space"),
        ("pngsuite/basn2c16.png", "a.webp", "cannot store 16 bits per channel; write a .png"),
        ("formats/float32.tiff", "a.png", "cannot store floating-point values; write a .tif"),
        ("formats/animated.webp", "a.jpg", "cannot store 6 frames"),
    ],
)
def test_lossy_output_format_is_rejected(run_cli, data, name, target, message):
    assert message in run_cli("upscale", data / "ordinary" / name, "-o", target).err
    assert list_files() == []


def test_pngsuite_keeps_bit_depth_gamma_and_mean_color(run_upscale, data):
    run_upscale(data / "ordinary/pngsuite", "-o", "out")
    for source in (data / "ordinary/pngsuite").iterdir():
        before, after = (np.atleast_3d(imagecodecs.imread(path)) for path in (source, f"out/{source.stem}_x4.png"))
        assert (after.dtype, after.shape[2]) == (before.dtype, before.shape[2])
        assert load_image(f"out/{source.stem}_x4.png").info.get("gamma") == load_image(source).info.get("gamma")
        max_value = np.iinfo(before.dtype).max
        mean_colors = [
            (t / max_value * (t[..., -1:] / max_value if t.shape[2] % 2 == 0 else 1)).mean((0, 1))
            for t in (before, after)
        ]
        if len(before) >= 32:  # border effects dominate smaller images
            assert mean_colors[1] == pytest.approx(mean_colors[0], abs=0.03)

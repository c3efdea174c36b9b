import io

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageSequence
from skimage import data

import sr_kernels as srk

PHOTO = data.chelsea()[100:117, 150:173]


@pytest.fixture(scope="module")
def model():
    return srk.create_model("fecan-tiny", pretrained=True).eval()


def test_all_input_types_give_same_output_in_same_type(model):
    x = torch.from_numpy(PHOTO).permute(2, 0, 1)
    unquantized = model(x / 255).detach().clamp(0, 1)
    expected = (unquantized * 255).round().byte()
    torch.testing.assert_close(srk.upscale(x, model), expected)
    torch.testing.assert_close(srk.upscale(x[None] / 255, model), unquantized[None])
    array = expected.permute(1, 2, 0).numpy()
    np.testing.assert_array_equal(srk.upscale(PHOTO, model), array, strict=True)
    np.testing.assert_array_equal(srk.upscale(PHOTO[::-1].copy()[::-1], model), array)
    assert srk.upscale(Image.fromarray(PHOTO), model).tobytes() == array.tobytes()


@pytest.mark.parametrize(("dtype", "max_value"), [("u2", 65535), (">u2", 65535), ("f4", 1), ("f8", 1)])
def test_value_range_follows_dtype(model, dtype, max_value):
    result = srk.upscale((PHOTO / 255 * max_value).round(9).astype(dtype), model)
    assert result.dtype == np.dtype(dtype).newbyteorder("=")
    assert np.abs(result / max_value * 255 - srk.upscale(PHOTO, model)).max() < 0.51


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("1", "L"), ("L", "L"), ("LA", "LA"), ("P", "RGB"), ("RGBA", "RGBA"), ("CMYK", "RGB"), ("YCbCr", "RGB")],
)
def test_pil_modes(model, mode, expected):
    image = Image.fromarray(PHOTO).convert(mode)
    result = srk.upscale(image, model)
    assert (result.mode, result.size) == (expected, (92, 68))
    assert np.mean(result) == pytest.approx(np.mean(image.convert(expected)), abs=8 if mode == "1" else 2)


def test_transparent_color_does_not_bleed_and_opaque_alpha_is_exact(model):
    alpha = np.zeros((17, 23, 1), np.uint8)
    alpha[:, :12] = 255
    red, green = (np.dstack([np.where(alpha, PHOTO, np.uint8(c)), alpha]) for c in ([255, 0, 0], [0, 255, 0]))
    result = srk.upscale(red, model)
    visible = result[..., 3] > 0
    np.testing.assert_array_equal(result[visible], srk.upscale(green, model)[visible])
    assert (result[~visible] == (255, 0, 0, 0)).all()
    assert (result[:, :40, 3] == 255).all()
    assert (result[:, 56:, 3] == 0).all()
    assert np.abs(result[:, 44:48, :3].mean((0, 1)) - PHOTO[:, 11].mean(0)).max() < 5


@pytest.mark.parametrize(("dtype", "factor"), [("u1", 1), ("u2", 257), ("f4", 1 / 255)])
@pytest.mark.parametrize("channels", [[1, 3], [0, 1, 2, 3]], ids=["gray", "RGB"])
def test_color_under_zero_alpha_is_upscaled(model, dtype, factor, channels):
    texture = (np.dstack([PHOTO, np.full((17, 23), 255)])[..., channels] * factor).astype(dtype)
    texture[:, 12:, -1] = 0
    result = srk.upscale(texture, model)
    np.testing.assert_array_equal(result[:, 56:, :-1], srk.upscale(texture[..., :-1], model)[:, 56:])
    texture[:, 12:, :-1] = 0
    visible = result[..., -1] > 1e-6
    np.testing.assert_array_equal(result[visible], srk.upscale(texture, model)[visible])


def test_opaque_image_is_independent_of_transparent_one_in_batch(model):
    batch = torch.randint(256, (2, 4, 6, 6), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    batch[0, 3], batch[1, 3] = 0, batch[1, 3].clamp(min=1)
    assert torch.equal(srk.upscale(batch, model)[1], srk.upscale(batch[1], model))


@pytest.mark.parametrize("image", [PHOTO, Image.fromarray(PHOTO), torch.zeros(3, 4, 4)], ids=["array", "PIL", "tensor"])
def test_non_finite_output_raises(image):
    model = srk.models.FECAN(blocks=0)
    model.head.weight.data[0, 0, 0, 0] = torch.nan
    with pytest.raises(FloatingPointError, match="float32 output is not finite"):
        srk.upscale(image, model)


def test_fully_transparent_image(model):
    result = srk.upscale(torch.zeros(4, 5, 3), model)
    assert result.isfinite().all()
    assert result[3].max() < 1e-6


def test_exif_orientation_is_applied(model, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PHOTO)).save(tmp_path / "a.png", exif=exif, dpi=(200, 100))
    with Image.open(tmp_path / "a.png") as image:
        result = srk.upscale(image, model)
    np.testing.assert_array_equal(result, srk.upscale(PHOTO, model))
    assert not result.getexif()
    assert result.info["dpi"] == pytest.approx((400, 800), abs=0.1)


@pytest.mark.parametrize(
    ("image_format", "options"), [("GIF", {"loop": 0}), ("WEBP", {"lossless": True}), ("TIFF", {})]
)
def test_pil_image_keeps_frames(model, image_format, options):
    first, second = (Image.fromarray(PHOTO[::step]).quantize(50).convert("RGB") for step in (1, -1))
    first.save(file := io.BytesIO(), image_format, save_all=True, append_images=[second], duration=[40, 70], **options)
    result = srk.upscale(image := Image.open(file), model)
    assert (result.n_frames, image.tell()) == (2, 0)
    upscaled_frames = [srk.upscale(frame, model).convert("RGB") for frame in ImageSequence.Iterator(image)]
    assert upscaled_frames[1].tobytes() == srk.upscale(second, model).tobytes()
    for frame, source, duration in zip(ImageSequence.Iterator(result), (first, second), (40, 70), strict=True):
        np.testing.assert_array_equal(frame.convert("RGB"), srk.upscale(source, model))
        assert frame.info.get("duration") == (None if image_format == "TIFF" else duration)


def test_floating_point_pil_image(model):
    gray = PHOTO[..., 0] / np.float32(255)
    np.testing.assert_array_equal(srk.upscale(Image.fromarray(gray), model), srk.upscale(gray, model), strict=True)


def test_16_bit_color_pil_image_is_rejected(model):
    image = Image.open(io.BytesIO(imagecodecs.png_encode(PHOTO * np.uint16(257))))
    with pytest.raises(ValueError, match="use upscale_files"):
        srk.upscale(image, model)


def test_modified_model():
    model = srk.models.FECAN(blocks=0)
    model.upsample = torch.nn.Sequential(model.upsample)
    model.register_forward_hook(lambda _, __, y: y[..., ::2, ::2])
    assert srk.upscale(PHOTO, model).shape == (34, 46, 3)


def test_arbitrary_module_as_model():
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.Upsample(scale_factor=1.5))
    assert srk.upscale(np.zeros((6, 8, 4), np.uint8), module).shape == (9, 12, 4)


@pytest.mark.parametrize(
    ("image", "error", "message"),
    [
        ("photo.png", TypeError, "a PIL image, a NumPy array or a tensor"),
        (np.zeros((3, 8, 8), np.uint8), ValueError, r"\(H, W, C\)"),
        (torch.zeros(8, 8, 3), ValueError, "1 to 4 channels"),
        (np.zeros((8, 8), np.int64), TypeError, "uint8, uint16 or floating point"),
        (np.zeros((0, 8), np.uint8), ValueError, "at least one pixel"),
        (torch.zeros(()).expand(3, 300_000, 400_000), MemoryError, "400000x300000 pixels need"),
        (np.full((4, 4), np.nan, np.float32), ValueError, "reaches nan"),
        (PHOTO.astype(np.float32), ValueError, r"in \[0, 1\]"),
    ],
)
def test_invalid_image_is_rejected(model, image, error, message):
    with pytest.raises(error, match=message):
        srk.upscale(image, model)


def test_10_bit_avif_as_pil_image_is_upscaled_at_8_bits(model):
    content = imagecodecs.avif_encode(PHOTO.astype(np.uint16) * 4, 90, bitspersample=10)
    expected = srk.upscale(np.round(imagecodecs.avif_decode(content) / 1023 * 255).astype(np.uint8), model)
    np.testing.assert_array_equal(srk.upscale(Image.open(io.BytesIO(content)), model), expected)

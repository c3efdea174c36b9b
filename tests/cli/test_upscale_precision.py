"""The dtype that `upscale` runs the model in. With `has_fast_float16` patched, the CPU runs a GPU's policy."""

import weakref
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from skimage import data

import sr_kernels as srk
from sr_kernels.inference import memory, precision, tensors

from .conftest import list_files

PHOTO = data.chelsea()[100:117, 150:173]
WHITE = np.full((17, 23, 3), 255, np.uint8)
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")


@pytest.fixture
def _fast_float16(monkeypatch):
    monkeypatch.setattr(precision, "has_fast_float16", lambda device: True)


@pytest.fixture
def model_dtypes(monkeypatch):
    """The dtype of the model's input in each forward pass."""
    dtypes, run_model = [], tensors._run_model
    monkeypatch.setattr(tensors, "_run_model", lambda model, x: dtypes.append(x.dtype) or run_model(model, x))
    return dtypes


@pytest.fixture
def overflowing_model(run_cli):
    """Saved as m.safetensors. Its weights fit in float16, but its head's output exceeds 65504 on bright pixels."""
    model = srk.models.FECAN(scale=2, channels=6, blocks=0, tail="none").eval().requires_grad_(False)
    model.head.weight.uniform_(3000, 4000)
    model.upsample.weight.uniform_(0, 2e-8)  # float16 rounds these to zero, so a retry needs the original weights
    model.upsample.bias.fill_(-0.3)
    srk.save_model(model, "m.safetensors")
    return model


def upscale_white_image(run_cli, *options):
    Image.fromarray(WHITE).save("white.png")
    return run_cli("upscale", "white.png", "--model=m.safetensors", *options)


@pytest.mark.usefixtures("_fast_float16")
def test_only_8_bit_images_default_to_float16(run_cli, model_dtypes):
    imagecodecs.imwrite("a.png", PHOTO)
    imagecodecs.imwrite("b.png", PHOTO * np.uint16(257))
    tifffile.imwrite("c.tif", (PHOTO / 255).astype(np.float16), photometric="rgb")
    with tifffile.TiffWriter("d.tif") as writer:
        writer.write(PHOTO, metadata=None)
        writer.write(PHOTO * np.uint16(257), metadata=None)
    result = run_cli("upscale", ".", "-o", "out", "--device=cpu")
    assert (result.exit_code, result.err) == (0, "")
    assert model_dtypes == [torch.float16] + [torch.float32] * 4
    model = srk.create_model("fecan-tiny", pretrained=True)
    np.testing.assert_array_equal(imagecodecs.imread("out/b_x4.png"), srk.upscale(PHOTO * np.uint16(257), model))
    assert np.abs(imagecodecs.imread("out/a_x4.png").astype(int) - srk.upscale(PHOTO, model)).max() == 1


def test_cpu_defaults_to_float32(run_cli, save_photo, model_dtypes):
    assert run_cli("upscale", save_photo("a.png"), "--device=cpu").exit_code == 0
    assert model_dtypes == [torch.float32]


@pytest.mark.parametrize(("capability", "expected"), [((6, 1), False), ((7, 0), True), ((7, 5), True), ((12, 0), True)])
def test_float16_requires_tensor_cores(capability, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert precision.has_fast_float16(torch.device("cuda")) == expected


@pytest.mark.usefixtures("_fast_float16")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_explicit_dtype_applies_to_every_image(run_cli, model_dtypes, dtype):
    imagecodecs.imwrite("a.png", PHOTO)
    imagecodecs.imwrite("b.png", PHOTO * np.uint16(257))
    assert run_cli("upscale", ".", "-o", "out", "--device=cpu", "--dtype", dtype).exit_code == 0
    assert model_dtypes == [getattr(torch, dtype)] * 2


@pytest.mark.usefixtures("_fast_float16")
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_python_api_uses_dtype_of_model(run_cli, save_photo, model_dtypes, dtype):
    model = srk.create_model("fecan-tiny", pretrained=True).to(dtype)
    srk.upscale_files(save_photo("a.png"), model)
    srk.upscale(PHOTO, model)
    assert model_dtypes == [dtype] * 2


@pytest.mark.usefixtures("_fast_float16")
def test_overflow_is_retried_with_original_float32_weights(run_cli, overflowing_model, model_dtypes):
    Image.fromarray(WHITE).save("a.png")
    Image.fromarray(WHITE // 8).save("b.png")
    result = run_cli("upscale", "a.png", "b.png", "--model=m.safetensors", "--device=cpu")
    assert result.exit_code == 0
    assert result.err.splitlines() == [
        "sr-kernels: warning: a.png: the float16 output was not finite, so the image was upscaled in float32"
    ]
    assert model_dtypes == [torch.float16, torch.float32, torch.float16]
    actual = imagecodecs.imread("a_x2.png")
    np.testing.assert_array_equal(actual, srk.upscale(WHITE, overflowing_model))
    assert not np.array_equal(actual, srk.upscale(WHITE, overflowing_model.half().float()))


@pytest.mark.usefixtures("_fast_float16", "overflowing_model")
def test_retry_repeats_every_frame(run_cli, model_dtypes):
    Image.fromarray(WHITE // 8).save("a.png", save_all=True, append_images=[Image.fromarray(WHITE)])
    assert run_cli("upscale", "a.png", "--model=m.safetensors", "--device=cpu").exit_code == 0
    assert model_dtypes == [torch.float16] * 2 + [torch.float32] * 2


@pytest.mark.usefixtures("_fast_float16", "overflowing_model")
def test_float16_tensors_are_freed_before_retry(run_cli, monkeypatch):
    inputs, live_counts, run_model = [], [], tensors._run_model

    def count_live_inputs(model, x):
        live_counts.append(sum(reference() is not None for reference in inputs))
        inputs.append(weakref.ref(x))
        return run_model(model, x)

    monkeypatch.setattr(tensors, "_run_model", count_live_inputs)
    assert upscale_white_image(run_cli, "--device=cpu").exit_code == 0
    assert live_counts == [0, 0]


@pytest.mark.usefixtures("_fast_float16", "overflowing_model")
def test_explicit_float16_reports_overflow_without_retry(run_cli, model_dtypes):
    result = upscale_white_image(run_cli, "--device=cpu", "--dtype=float16")
    assert (result.exit_code, model_dtypes) == (1, [torch.float16])
    assert "white.png: the model's float16 output is not finite" in result.err
    assert not Path("white_x2.png").exists()


@pytest.mark.usefixtures("_fast_float16")
def test_non_finite_float32_output_is_an_error(run_cli, overflowing_model):
    overflowing_model.upsample.bias[0] = torch.inf
    srk.save_model(overflowing_model, "m.safetensors")
    result = upscale_white_image(run_cli, "--device=cpu")
    assert result.err.splitlines() == ["sr-kernels: error: white.png: the model's float32 output is not finite"]
    assert (result.exit_code, list_files()) == (1, ["m.safetensors", "white.png"])


@pytest.mark.usefixtures("_fast_float16")
def test_memory_checks_follow_dtype(run_cli, overflowing_model, model_dtypes, monkeypatch):
    """The free memory is exactly the float16 estimate: a.png overflows, b.png does not, and c.png is 16-bit."""
    for name, pixels in {"a": WHITE, "b": WHITE // 8, "c": WHITE * np.uint16(1)}.items():
        imagecodecs.imwrite(f"{name}.png", pixels)
    with srk.use_backend("reference"):  # so that both dtypes are estimated for one backend, as on a GPU
        float16_bytes = memory.estimate_peak_bytes(overflowing_model.half(), (23, 17), 3)[memory.HOST]
        monkeypatch.setattr(memory, "_MAX_UNCHECKED_BYTES", 0)
        monkeypatch.setattr(memory, "get_free_bytes", lambda device: float16_bytes)
        result = run_cli("upscale", ".", "-o", "out", "--model=m.safetensors", "--device=cpu")
    assert (result.exit_code, list_files("out"), model_dtypes) == (1, ["b_x2.png"], [torch.float16] * 2)
    retry_error, header_error = result.err.splitlines()
    assert "a.png: the float16 output is not finite, and a float32 retry does not fit: 23x17 pixels need" in retry_error
    assert "c.png: 23x17 pixels need" in header_error


@requires_cuda
def test_cuda_default_is_within_one_level_of_float32(run_cli, model_dtypes):
    pixels = data.astronaut()[::2, ::2]
    Image.fromarray(pixels).save("a.png")
    assert run_cli("upscale", "a.png", "--device=cuda").exit_code == 0
    assert model_dtypes == [torch.float16 if torch.cuda.get_device_capability() >= (7, 0) else torch.float32]
    expected = srk.upscale(pixels, srk.create_model("fecan-tiny", pretrained=True))
    assert np.abs(imagecodecs.imread("a_x4.png").astype(int) - expected).max() <= 1


@requires_cuda
@pytest.mark.usefixtures("_fast_float16")
def test_cuda_overflow_is_retried_in_float32(run_cli, overflowing_model, model_dtypes):
    assert upscale_white_image(run_cli, "--device=cuda").exit_code == 0
    assert model_dtypes == [torch.float16, torch.float32]
    expected = srk.upscale(WHITE, overflowing_model)
    assert np.abs(imagecodecs.imread("white_x2.png").astype(int) - expected).max() <= 1

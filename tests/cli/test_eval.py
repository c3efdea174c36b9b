import json
import math

import pytest
from PIL import Image

import sr_kernels as srk

from .conftest import load_image


@pytest.fixture
def save_pair(save_photo, tmp_path):
    """Return a function that saves a pair whose LR image differs from the bicubic downsampling."""

    def save_files(hr_name, lr_name):
        hr_image = load_image(save_photo(hr_name, 48, 48))
        (tmp_path / lr_name).parent.mkdir(parents=True, exist_ok=True)
        hr_image.resize((12, 12), Image.Resampling.NEAREST).save(tmp_path / lr_name)

    return save_files


@pytest.mark.parametrize(
    ("hr_name", "lr_name", "arguments"),
    [
        ("a/bird_HR.png", "b/bird_LR.png", "a --lr b"),
        ("a/bird_GT.png", "b/Bird_lq_x4.png", "a --lr b"),
        ("a/bird_HR.png", "a/bird_LR.png", "a --lr a"),
        ("a/bird_HR.png", "a/bird_LR.png", "a"),
        ("a/GT/bird.png", "a/LQ/bird.png", "a"),
        ("a/trainH/bird.png", "a/trainL/bird.png", "a"),
    ],
)
def test_eval_reads_pairs(run_cli, save_pair, hr_name, lr_name, arguments):
    def evaluate(text):
        (row,) = json.loads(run_cli("eval", *text.split(), "--model=bicubic", "--json").out)
        return row["images"], row["psnr"]

    save_pair("hr/bird.png", "lr/bird.png")
    save_pair(hr_name, lr_name)
    assert evaluate(arguments) == evaluate("hr --lr lr") != evaluate("hr")


def test_eval_rejects_lr_images_as_targets(run_cli, save_pair):
    save_pair("a/bird.png", "b/bird.png")
    result = run_cli("eval", "a", "b", "--model=bicubic")
    assert (result.exit_code, result.out) == (1, "")
    assert "pass it as --lr" in result.err


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_non_finite_output_is_not_scored(run_cli, save_photo, value):
    save_photo("hr/a.png", 48, 48)
    model = srk.models.FECAN(4, 6, 1, 1)
    model.upsample.bias.data[0] = value
    srk.save_model(model, "broken.safetensors")
    result = run_cli("eval", "hr", "--model", "broken.safetensors")
    assert (result.exit_code, result.out) == (1, "")
    assert "hr/a.png" in result.err
    assert "not finite" in result.err

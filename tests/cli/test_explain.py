import re

import pytest
import torch
from PIL import Image
from skimage import data

import sr_kernels as srk
from sr_kernels.explanation import (
    BASELINE_SIGMA,
    Window,
    apply_gaussian_blur,
    compute_attribution,
    compute_diffusion_index,
    compute_edge_strength,
    compute_feature_maps,
)

from .conftest import list_files

IMAGE = torch.from_numpy(data.chelsea()[100:124, 150:174]).permute(2, 0, 1) / 255
WINDOW = Window(9, 12, 4)


def test_attribution_sums_to_edge_strength_difference():
    model = srk.models.FECAN(2, 6, 1, 1)
    sharp_strength, blurred_strength = (
        compute_edge_strength(WINDOW.crop(model(x), 2)) for x in (IMAGE, apply_gaussian_blur(IMAGE, BASELINE_SIGMA))
    )
    assert compute_attribution(model, IMAGE, WINDOW).sum().item() == pytest.approx(
        (sharp_strength - blurred_strength).item(), rel=0.02
    )


def test_attribution_is_zero_outside_receptive_field():
    model = srk.models.FECAN(2, 6, 0, tail="none")
    with srk.use_backend("reference"):
        expected = compute_attribution(model, IMAGE, WINDOW, step_count=2)
    # The kernels' Winograd convolutions spread rounding error over a tile, so their zeros are not exact.
    torch.testing.assert_close(
        compute_attribution(model, IMAGE, WINDOW, step_count=2),
        expected,
        rtol=0,
        atol=1e-5 * expected.abs().max().item(),
    )
    used = expected.any(0)
    assert torch.equal(used.nonzero().aminmax(dim=0).min, torch.tensor([10, 7]))
    assert used.sum() == 8 * 8


@pytest.mark.parametrize(("used_count", "expected"), [(0, 0), (1, 1), (25, 25), (100, 100)])
def test_diffusion_index_of_uniform_attribution_is_percentage_used(used_count, expected):
    assert compute_diffusion_index((torch.arange(100) < used_count) * 0.3) == pytest.approx(expected)


def test_feature_maps_are_in_execution_order():
    model = srk.models.EIMDN(2, 8, 1, 1)
    maps = compute_feature_maps(model, IMAGE)
    assert [name for name, _ in maps] == ["middle.0", "deep.0"] * 2
    torch.testing.assert_close(maps[0][1], model.middle[0](model.shrink(model.head(IMAGE))).mean(0))


def test_explain_writes_both_images(run_cli, save_photo):
    save_photo("a.png", 40, 30)
    command = ["explain", "a.png", "--at", "39,2", "--context", 16]
    assert 0 < float(re.search(r"diffusion index ([\d.]+);", run_cli(*command).out)[1]) < 100
    for name, panel_count in (("attribution", 4), ("features", 6)):
        with Image.open(f"a_{name}.png") as image:
            assert image.width // 256 == panel_count
    assert "pass --overwrite" in run_cli(*command).err
    assert "is outside" in run_cli("explain", "a.png", "--at", "40,2", "--overwrite").err


def test_non_finite_output_is_not_drawn(run_cli, save_photo, tmp_path):
    model = srk.models.FECAN(2, 6, 1, 1)
    model.head.bias.data[0] = torch.nan
    with pytest.raises(FloatingPointError, match="the model's output is not finite"):
        compute_attribution(model, IMAGE, WINDOW)
    with pytest.raises(FloatingPointError, match=r"blocks\.0 is not finite"):
        compute_feature_maps(model, IMAGE)
    srk.save_model(model, "broken.safetensors")
    result = run_cli("explain", save_photo("a.png"), "--model", "broken.safetensors")
    assert result.exit_code == 1
    assert "a.png: the model's output is not finite" in result.err
    assert not list(tmp_path.glob("a_*"))


def test_explain_shortens_long_names(run_cli, save_photo):
    assert run_cli("explain", save_photo("n" * 250 + ".png", 4, 4), "-o", "out").exit_code == 0
    assert [len(name) for name in list_files("out")] == [255, 255]

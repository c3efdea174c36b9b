from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from skimage import data as photos

import sr_kernels as srk
from sr_kernels.models.registry import ZOO
from sr_kernels.training.initialization import create_initial_model

from .conftest import RECIPE


def test_he_initialization():
    model = create_initial_model(replace(RECIPE, model="eimdn-l", initialization="he"), None)
    deviations = [layer.weight.std().item() for layer in (model.deep[0].stages[0], model.refine)]
    assert deviations == pytest.approx([(2 / 576) ** 0.5, (1 / 576) ** 0.5], rel=0.02)
    assert model(torch.rand(3, 16, 16)).abs().mean() < 10


def test_high_pass_head_ignores_constant_input():
    head = create_initial_model(replace(RECIPE, initialization="high-pass"), None).head
    torch.testing.assert_close(head(torch.rand(3, 1, 1).expand(3, 3, 3))[:, 1, 1], head.bias)
    assert head.weight.std() > 1


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_weights_from_different_scale_give_similar_output(scale):
    weights, x = ZOO / "weights/fecan-tiny-x4.safetensors", torch.from_numpy(photos.chelsea()[::4, ::4]) / 255
    x = x.permute(2, 0, 1)[None]
    model, trained = (
        create_initial_model(replace(RECIPE, scale=scale, zero_init_upsample=True), weights),
        srk.load_model(weights),
    )
    actual, expected = model(x), F.interpolate(trained(x), scale_factor=scale / 4, mode="bicubic")
    bicubic = F.interpolate(x, scale_factor=scale, mode="bicubic")
    assert F.l1_loss(actual, expected) < 0.5 * F.l1_loss(bicubic, expected)


def test_weights_of_different_model_are_rejected():
    with pytest.raises(ValueError, match="does not match the recipe's model"):
        create_initial_model(replace(RECIPE, model="fecan-light"), ZOO / "weights/fecan-tiny-x4.safetensors")

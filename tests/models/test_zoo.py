"""The shipped weights, compared with their model card."""

import re

import pytest
import torch
from skimage import data as photos

import sr_kernels as srk
from sr_kernels.imaging.files import find_images
from sr_kernels.models.registry import ZOO, list_pretrained
from sr_kernels.training.matching import match_pairs
from sr_kernels.training.pairs import read_pair
from sr_kernels.training.scoring import evaluate_upscaler

from ..equivalence import assert_within_1e_4


@pytest.fixture(scope="module", params=list_pretrained())
def shipped(request):
    name, scale = request.param.split(" x")
    return srk.create_model(name, int(scale), pretrained=True).eval(), ZOO / f"{name}-x{scale}.md"


def test_kernels_are_within_1e_4_of_float64_on_a_photo(shipped, instruction_set):
    assert_within_1e_4(shipped[0], photos.chelsea()[50:150, 100:201])


@pytest.mark.parametrize("side", [8, 100])
@torch.no_grad()
def test_high_frequency_patterns_keep_the_output_bounded(shipped, side):
    y, x = torch.meshgrid(*[torch.arange(side)] * 2, indexing="ij")
    noise, checker = torch.rand(3, side, side), (x + y) % 2
    grays = [checker, x % 2, y % 2, (x // 2 + y // 2) % 2, noise[0].round(), checker * (x < side // 3)]
    colored = [noise, noise.round(), torch.stack([checker, 1 - checker, 0 * x]), torch.eye(3)[x % 3].permute(2, 0, 1)]
    images = torch.stack([image.expand(3, -1, -1).float() for image in (*grays, *colored)])
    assert (shipped[0](images) - 0.5).abs().max() < 1.5


@torch.no_grad()
def test_random_stripes_in_pure_colors_keep_the_output_bounded(shipped):
    """Weights that grew without decay failed on two of these."""
    rows = torch.rand(300, 3, 2, 32, generator=torch.Generator().manual_seed(0)).round().repeat(1, 1, 16, 1)
    assert (shipped[0](torch.cat([rows, rows[:50].mT])) - 0.5).abs().max() < 1.5


@pytest.mark.parametrize(("name", "column"), [("Set5", 2), ("Set14", 3)])
def test_scores_are_those_on_the_model_card(shipped, name, column, data, kernels):
    model, model_card = shipped
    pairs = [
        read_pair(source, model.scale) for source in match_pairs(find_images(data / "test" / name / "HR"), model.scale)
    ]
    with srk.use_backend("cpu"):
        metrics = evaluate_upscaler(lambda low: srk.upscale(low, model), pairs, model.scale)
    row = re.search(r"\| these weights .*", model_card.read_text(encoding="utf-8"))[0].split("|")
    assert row[column].strip() == f"{metrics.psnr:.2f} / {metrics.ssim:.4f}"

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from skimage import data as photos

import sr_kernels as srk
from sr_kernels.distributed import DistributedContext
from sr_kernels.training.initialization import create_initial_model
from sr_kernels.training.loss import l1_and_fft_loss
from sr_kernels.training.trainer import Trainer

from .conftest import RECIPE


@pytest.mark.parametrize("size", [(8, 6), (9, 7), (1, 1), (3, 2)])
@pytest.mark.parametrize("weight", [0, 0.05])
def test_loss_and_gradient_match_autograd(size, weight):
    output, target = torch.rand(2, 3, *size, dtype=torch.float64, requires_grad=True), torch.rand(2, 3, *size)
    spectrum = torch.view_as_real(torch.fft.rfft2(output - target))
    losses = (
        l1_and_fft_loss(output, target, weight),
        (output - target).abs().mean() + weight * spectrum.abs().mean(),
    )
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, output) for loss in losses))


@pytest.mark.parametrize("name", ["fecan-tiny", "eimdn-s"])
def test_loss_curve_on_kernels_matches_reference(name, launches):
    sizes = {"blocks": 2} if name == "fecan-tiny" else {"channels": 16, "middle_blocks": 1, "deep_blocks": 1}
    recipe = replace(RECIPE, model=name, steps=30, architecture=sizes)
    hr_image = torch.from_numpy(photos.chelsea()[:240, :360]).permute(2, 0, 1) / 255
    patches = hr_image.unfold(1, 30, 30).unfold(2, 30, 30).flatten(1, 2).transpose(0, 1)
    curves = []
    for backend in ("reference", "cpu"):
        trainer = Trainer(create_initial_model(recipe, None), recipe, DistributedContext(torch.device("cpu")))
        with srk.use_backend(backend):
            curves.append(
                [trainer.step(F.avg_pool2d(patches[i % 8 :: 24], 3), patches[i % 8 :: 24]) for i in range(30)]
            )
        assert ("backward" in launches) == (backend == "cpu")
    assert curves[1] == pytest.approx(curves[0], rel=5e-3)
    assert curves[1][-1] < 0.7 * curves[1][0]

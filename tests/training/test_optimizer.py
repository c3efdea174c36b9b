import copy
from dataclasses import replace

import pytest
import torch

import sr_kernels as srk
from sr_kernels.training.muon import BatchedMuon
from sr_kernels.training.optimizer import RecipeOptimizer, compute_lr_factor

from .conftest import RECIPE


def test_batched_muon_matches_torch_and_loads_its_state():
    expected = [torch.ones(shape) for shape in ((12, 6), (6, 12), (6, 12), (1, 1))]
    actual = copy.deepcopy(expected)
    optimizers = torch.optim.Muon(expected, 0.1, weight_decay=0.5), BatchedMuon(actual, 0.1, 0.5)
    for step in range(4):
        if step == 2:
            optimizers[1].load_state_dict(copy.deepcopy(optimizers[0].state_dict()))
        for a, b in zip(actual, expected, strict=True):
            a.grad = b.grad = torch.randn_like(a)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0.01)  # torch's is in bfloat16


def test_learning_rate_schedule():
    recipe = replace(RECIPE, warmup_steps=10, final_learning_rate=1e-4)
    assert [compute_lr_factor(recipe, step) for step in (0, 50, 100)] == pytest.approx([0.1, 0.55, 0.1])
    assert [compute_lr_factor(replace(RECIPE, lr_halving_interval=20), step) for step in (19, 20, 99)] == [
        1,
        0.5,
        0.0625,
    ]


@pytest.mark.parametrize("include_3x3", [False, True])
def test_muon_updates_only_hidden_dense_weights(include_3x3):
    model = srk.models.EIMDN(channels=8, middle_blocks=1, deep_blocks=1)
    recipe = replace(RECIPE, learning_rate=1e-30, muon_learning_rate=1e-2, muon_include_3x3=include_3x3)
    before = copy.deepcopy(model.state_dict())
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    RecipeOptimizer(model, replace(recipe, final_learning_rate=0.0)).step(0)
    updated = {key.removesuffix(".weight") for key, value in model.state_dict().items() if not value.equal(before[key])}
    assert {"shrink", "middle.0.stages.0.primary"} <= updated
    assert not {"head", "middle.0.stages.0.cheap", "shrink.bias"} & updated
    assert [name in updated for name in ("deep.0.stages.1", "refine", "upsample")] == [include_3x3] * 3


@pytest.mark.parametrize("muon_learning_rate", [0.0, 1e-2])
def test_step_moves_every_parameter_against_gradient(muon_learning_rate):
    model = srk.models.FECAN(channels=6, blocks=1, groups=1)
    before = [parameter.detach().clone() for parameter in model.parameters()]
    optimizer = RecipeOptimizer(model, replace(RECIPE, muon_learning_rate=muon_learning_rate))
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimizer.step(0)
    assert all(((p - old) * p.grad).sum() < 0 for p, old in zip(model.parameters(), before, strict=True))


def test_reduced_lr_layers_use_fifth_of_learning_rate():
    model = srk.models.EIMDN(channels=8, middle_blocks=1, deep_blocks=0)
    before = copy.deepcopy(model.state_dict())
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    RecipeOptimizer(model, replace(RECIPE, muon_learning_rate=1e-2, reduced_lr_layers=["attention"])).step(0)
    for key, step in (("middle.0.attention.reduce.weight", 2e-4), ("head.bias", 1e-3)):
        torch.testing.assert_close(before[key] - step, model.state_dict()[key], rtol=0, atol=1e-6)


def test_large_gradient_is_clipped():
    model = srk.models.FECAN(channels=6, blocks=0)
    for parameter in model.parameters():
        parameter.grad = torch.full_like(parameter, 1e6)
    RecipeOptimizer(model, replace(RECIPE, muon_learning_rate=1e-2, max_grad_norm=0.5)).step(0)
    assert torch.cat([p.grad.flatten() for p in model.parameters()]).norm().item() == pytest.approx(0.5, rel=1e-4)

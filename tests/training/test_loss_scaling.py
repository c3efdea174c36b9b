import copy
import math
from dataclasses import replace

import pytest
import torch

from sr_kernels.distributed import DistributedContext
from sr_kernels.training import trainer as trainer_module
from sr_kernels.training.optimizer import RecipeOptimizer

from .conftest import RECIPE

LR_BATCH, HR_BATCH = torch.linspace(0, 1, 48).view(1, 3, 4, 4), torch.linspace(1, 0, 432).view(1, 3, 12, 12)


@pytest.fixture
def create_trainer(monkeypatch):
    """Return a function that creates a model and a trainer with three optimizers, an EMA and the CPU's GradScaler."""

    def create(max_grad_norm, use_scaler=True):
        monkeypatch.setattr(
            trainer_module, "RecipeOptimizer", lambda model, recipe, **_: RecipeOptimizer(model, recipe, use_scaler)
        )
        settings = {"muon_learning_rate": 1e-2, "reduced_lr_layers": ["upsample"], "ema_decay": 0.9}
        architecture = {"channels": 6, "blocks": 1, "groups": 1}
        recipe = replace(RECIPE, max_grad_norm=max_grad_norm, architecture=architecture, **settings)
        torch.manual_seed(0)
        model = recipe.build_model()
        return model, trainer_module.Trainer(model, recipe, DistributedContext(torch.device("cpu")))

    return create


def copy_state(trainer):
    state = copy.deepcopy(trainer.state_dict())
    return [state["model"], state["ema_model"], *(optimizer["state"] for optimizer in state["optimizer"]["optimizers"])]


@pytest.mark.parametrize("max_grad_norm", [0.0, 0.1])
@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("name", ["head.weight", "upsample.bias", "blocks.0.sgff.proj_in.weight"])
def test_non_finite_gradient_skips_every_optimizer_and_ema(create_trainer, max_grad_norm, value, name):
    model, trainer = create_trainer(max_grad_norm)
    for _ in range(2):
        trainer.step(LR_BATCH, HR_BATCH)
    expected = copy_state(trainer)
    with model.get_parameter(name).register_hook(lambda grad: grad.put(torch.tensor([0]), torch.tensor([value]))):
        trainer.step(LR_BATCH, HR_BATCH)
    torch.testing.assert_close(copy_state(trainer), expected, rtol=0, atol=0)
    assert trainer.state_dict()["optimizer"]["scaler"]["scale"] == 2**15
    trainer.step(LR_BATCH, HR_BATCH)
    trainer.check_finite(LR_BATCH)
    assert not model.get_parameter(name).equal(expected[0][name])


@pytest.mark.parametrize("max_grad_norm", [0.0, 0.1])
def test_loss_scaling_does_not_change_finite_steps(create_trainer, max_grad_norm):
    trainers = [create_trainer(max_grad_norm, use_scaler)[1] for use_scaler in (True, False)]
    for trainer in trainers * 2:
        trainer.step(LR_BATCH, HR_BATCH)
    torch.testing.assert_close(*map(copy_state, trainers))


def test_gradient_that_is_never_finite_stops_training(create_trainer):
    model, trainer = create_trainer(0.1)
    model.head.bias.register_hook(lambda grad: grad * math.nan)
    for _ in range(30):
        trainer.step(LR_BATCH, HR_BATCH)
    with pytest.raises(FloatingPointError, match="gradient is not finite at step 31"):
        trainer.step(LR_BATCH, HR_BATCH)

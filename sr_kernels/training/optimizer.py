"""Adam, optionally with Muon for the dense convolutions, and their learning rate schedule."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .muon import BatchedMuon
from .recipe import Recipe

_REDUCED_LR_FACTOR = 0.2
_MIN_LOSS_SCALE = 2**-14  # the smallest normal float16; a gradient that is not finite at this scale is no overflow


def compute_lr_factor(recipe: Recipe, step: int) -> float:
    """Return the multiplier of the recipe's learning rates at the zero-based `step`."""
    min_factor = recipe.final_learning_rate / recipe.learning_rate
    decay = min_factor + (1 - min_factor) * (1 + math.cos(math.pi * step / recipe.steps)) / 2
    if recipe.lr_halving_interval:
        decay = 0.5 ** (step // recipe.lr_halving_interval)
    return decay * min(1, (step + 1) / max(1, recipe.warmup_steps))


def _is_muon_parameter(parameter: Tensor, recipe: Recipe) -> bool:
    if not recipe.muon_learning_rate or parameter.dim() != 4:
        return False
    is_hidden_dense = parameter.shape[1] > 3  # a depthwise filter has 1 input channel, and the first layer has 3
    return parameter.shape[2:] == (1, 1) or (recipe.muon_include_3x3 and is_hidden_dense)


class RecipeOptimizer:
    """The optimizers that `recipe` specifies, with their schedule, gradient clipping and loss scaling."""

    def __init__(self, model: nn.Module, recipe: Recipe, use_grad_scaler: bool = False) -> None:
        self._recipe, self._model = recipe, model
        self._scaler = torch.amp.GradScaler(next(model.parameters()).device.type, enabled=use_grad_scaler)
        reduced_lr_parameters = {
            p: None for name, p in model.named_parameters() if set(name.split(".")) & set(recipe.reduced_lr_layers)
        }
        parameters = [p for p in model.parameters() if p not in reduced_lr_parameters]
        # torch.optim.Muon accepts only 2D parameters, so it gets 2D views of the same storage.
        self._muon_views = {p: p.detach().view(len(p), -1) for p in parameters if _is_muon_parameter(p, recipe)}
        adam_parameters = [p for p in parameters if p not in self._muon_views]
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(group, lr_factor * recipe.learning_rate, betas=(0.9, recipe.adam_beta2), fused=True)
            for group, lr_factor in ((adam_parameters, 1), (list(reduced_lr_parameters), _REDUCED_LR_FACTOR))
            if group
        ]
        if matrices := list(self._muon_views.values()):
            self._optimizers.append(BatchedMuon(matrices, recipe.muon_learning_rate, recipe.muon_weight_decay))

    @property
    def learning_rate(self) -> float:
        """Adam's learning rate in the most recent step."""
        return self._optimizers[0].param_groups[0]["lr"]

    def backward(self, loss: Tensor) -> None:
        self._model.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss))

    def step(self, global_step: int) -> bool:
        """Update the parameters from their gradients, with the learning rates of the zero-based `global_step`.

        With loss scaling, a non-finite gradient makes every optimizer skip the step, and the result is False.
        """
        for parameter, view in self._muon_views.items():
            view.grad = None if parameter.grad is None else parameter.grad.flatten(1)
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        # GradScaler.step decides for each optimizer separately, and before clipping spreads a NaN to all gradients.
        is_finite = not self._scaler.is_enabled() or self._has_finite_gradients()
        if is_finite and self._recipe.max_grad_norm:
            nn.utils.clip_grad_norm_(self._model.parameters(), self._recipe.max_grad_norm, foreach=True)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * compute_lr_factor(self._recipe, global_step)
            if is_finite:
                optimizer.step()
        self._scaler.update()
        if not is_finite and (loss_scale := self._scaler.get_scale()) < _MIN_LOSS_SCALE:
            raise FloatingPointError(f"a gradient is not finite at step {global_step + 1}, with {loss_scale=:.1e}")
        return is_finite

    def _has_finite_gradients(self) -> bool:
        gradients = [p.grad for p in self._model.parameters() if p.grad is not None]
        return bool(nn.utils.get_total_norm(gradients, foreach=True).isfinite())

    def state_dict(self) -> dict[str, Any]:
        states = [optimizer.state_dict() for optimizer in self._optimizers]
        return {"optimizers": states, "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for optimizer, optimizer_state in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        if state["scaler"]:  # empty if the run started on a CPU
            self._scaler.load_state_dict(state["scaler"])

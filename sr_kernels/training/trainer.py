"""A model together with its optimizer, its exponential moving average (EMA) and its step count."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from ..distributed import DistributedContext
from ..models import Network
from .loss import l1_and_fft_loss
from .optimizer import RecipeOptimizer
from .recipe import Recipe


class _AllOutputsWrapper(nn.Module):
    """Exposes `model.outputs` as `forward`, the only method that DistributedDataParallel intercepts."""

    def __init__(self, model: Network) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.model.outputs(x)


class Trainer:
    def __init__(self, model: Network, recipe: Recipe, context: DistributedContext) -> None:
        self.global_step, self.best_psnr = 0, -math.inf
        self._recipe, self._context, self._model = recipe, context, model.to(context.device)
        self._ema_model = AveragedModel(model, multi_avg_fn=self._update_ema) if recipe.ema_decay else None
        self._wrapped_model = context.wrap_module(_AllOutputsWrapper(model))
        self._dtype = getattr(torch, recipe.gpu_precision) if context.device.type == "cuda" else torch.float32
        self.optimizer = RecipeOptimizer(model, recipe, use_grad_scaler=self._dtype == torch.float16)

    def get_eval_model(self) -> Network:
        """Return the model to validate and save, in eval mode: the EMA model if there is one."""
        model = self._ema_model.module if self._ema_model else self._model
        assert isinstance(model, Network)
        return model.eval()

    def step(self, lr_batch: Tensor, hr_batch: Tensor) -> float:
        """Run one training step on this rank's shard of a batch, and return the loss of the global batch."""
        if not self._model.training:
            self._model.train()
        with torch.autocast("cuda", self._dtype, enabled=self._dtype != torch.float32):
            outputs = self._wrapped_model(lr_batch)
        losses = [l1_and_fft_loss(y.to(hr_batch.dtype), hr_batch, self._recipe.fft_loss_weight) for y in outputs]
        loss = torch.stack(losses).mean()
        self.optimizer.backward(loss)
        mean_loss = self._context.all_reduce_mean(loss)
        if not math.isfinite(mean_loss):
            raise FloatingPointError(f"the loss is {mean_loss} at step {self.global_step + 1}")
        has_stepped = self.optimizer.step(self.global_step)
        if has_stepped and self._ema_model:
            self._ema_model.update_parameters(self._model)
        self.global_step += 1
        return mean_loss

    @torch.no_grad()
    def check_finite(self, lr_batch: Tensor) -> None:
        """Raise FloatingPointError if the last update, which no loss reflects yet, made the model non-finite."""
        if not all(t.isfinite().all() for t in (self._model.eval()(lr_batch), *self._model.state_dict().values())):
            raise FloatingPointError(f"the output is not finite after step {self.global_step}")

    def state_dict(self) -> dict[str, Any]:
        state = {name: component.state_dict() for name, component in self._get_components().items()}
        return state | {"global_step": self.global_step, "best_psnr": self.best_psnr}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.global_step, self.best_psnr = state["global_step"], state["best_psnr"]
        for name, component in self._get_components().items():
            component.load_state_dict(state[name])

    def _get_components(self) -> dict[str, nn.Module | RecipeOptimizer]:
        ema = {"ema_model": self._ema_model} if self._ema_model else {}
        return {"model": self._model, "optimizer": self.optimizer, **ema}

    def _update_ema(self, ema_parameters: Sequence[Tensor], parameters: Sequence[Tensor], _: object) -> None:
        """The decay warms up to `ema_decay`, so that the initial weights do not dominate the EMA of a short run."""
        decay = min(self._recipe.ema_decay, (1 + self.global_step) / (10 + self.global_step))
        torch._foreach_lerp_(list(ema_parameters), list(parameters), 1 - decay)

"""Weight initialization at the start of a run."""

import re
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..constants import LEAKY_RELU_NEGATIVE_SLOPE
from ..models import Network, load_model
from .recipe import Recipe


def create_initial_model(recipe: Recipe, weights_path: Path | None) -> Network:
    """Create the recipe's model, from `weights_path` if given and otherwise with the recipe's initialization."""
    torch.manual_seed(recipe.seed)
    model = recipe.build_model()
    if weights_path:
        _load_pretrained_weights(model, weights_path)
        return model
    for name, layer in model.named_modules():
        if recipe.initialization != "pytorch" and isinstance(layer, nn.Conv2d) and layer.bias is not None:
            # The gain is that of the following activation. With LeakyReLU's in every layer, outputs start near 1,000.
            has_activation = re.search(r"stages\.[012](\.primary)?$", name)
            nn.init.kaiming_normal_(
                layer.weight, LEAKY_RELU_NEGATIVE_SLOPE, nonlinearity="leaky_relu" if has_activation else "linear"
            )
            nn.init.zeros_(layer.bias)
    if recipe.initialization == "high-pass":  # a photo's high frequencies are far weaker than its low ones
        filters = model.head.weight.detach()
        filters.sub_(filters.mean((2, 3), keepdim=True)).mul_(8)
    if recipe.zero_init_upsample:  # with a bicubic skip, the initial output is then the bicubic upsampling
        for parameter in model.upsample.parameters():
            nn.init.zeros_(parameter)
    return model


def _load_pretrained_weights(model: Network, weights_path: Path) -> None:
    pretrained = load_model(weights_path)
    state, expected_state = pretrained.state_dict(), model.state_dict()
    for key in ("upsample.weight", "upsample.bias"):
        state[key] = _interpolate_subpixel_filters(state[key], pretrained.scale, model.scale)
    for key in {**expected_state, **state}:
        if key not in state or key not in expected_state or state[key].shape != expected_state[key].shape:
            raise ValueError(f"{weights_path} does not match the recipe's model: the state dicts differ at {key!r}")
    model.load_state_dict(state)


def _interpolate_subpixel_filters(filters: Tensor, old_scale: int, new_scale: int) -> Tensor:
    """Resample the `old_scale` x `old_scale` grid of filters before the pixel shuffle to `new_scale` x `new_scale`."""
    grids = filters.reshape(3, old_scale, old_scale, -1).permute(0, 3, 1, 2)
    resampled = F.interpolate(grids, (new_scale, new_scale), mode="bilinear")
    return resampled.permute(0, 2, 3, 1).reshape(-1, *filters.shape[1:])

"""Model interpretation: the local attribution map (LAM) of Gu and Dong (2021), and each block's features."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .models import Network
from .models.fecan_ablations import AblatedHFEM
from .models.hfem import HFEM
from .models.imdn import IMDB

BASELINE_SIGMA, BLUR_RADIUS = 1.2, 4  # the Gaussian blur of the baseline, where the integration path starts


class Window(NamedTuple):
    """A square region, in input pixels."""

    left: int
    top: int
    size: int

    def crop(self, image: Tensor, scale: int = 1) -> Tensor:
        left, top, size = (scale * n for n in self)
        return image[..., top : top + size, left : left + size]


def compute_edge_strength(patch: Tensor) -> Tensor:
    """Return the summed gradient magnitude of `patch`, which is the feature that LAM attributes."""
    corner = patch[..., :-1, :-1]
    return torch.stack([patch[..., 1:, :-1] - corner, patch[..., :-1, 1:] - corner]).norm(dim=0).sum()


def compute_attribution(
    model: Network,
    image: Tensor,
    window: Window,
    step_count: int = 50,
    progress: Callable[[range], Iterable[int]] = iter,
) -> Tensor:
    """Return each input value's contribution, (3, H, W), to the output's edge strength in `window`.

    These are integrated gradients along a path of decreasing Gaussian blur, from the baseline to `image`. They sum to
    the difference between the edge strengths at the two ends. Raises FloatingPointError if an output or a gradient is
    not finite.
    """
    attribution = torch.zeros_like(image)
    for i in progress(range(step_count)):
        before, middle, after = (
            apply_gaussian_blur(image, BASELINE_SIGMA * (1 - (i + t) / step_count)) for t in (0, 0.5, 1)
        )
        output = model(middle.requires_grad_())
        _check_finite(output, "the model's output")
        strength = compute_edge_strength(window.crop(output, model.scale))
        attribution += torch.autograd.grad(strength, middle)[0] * (after - before)
    _check_finite(attribution, "the model's gradient")
    return attribution


def _check_finite(values: Tensor, description: str) -> None:
    if not values.isfinite().all():
        raise FloatingPointError(f"{description} is not finite")


def apply_gaussian_blur(image: Tensor, sigma: float) -> Tensor:
    offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1).to(image)
    taps = torch.softmax(-0.5 * (offsets / max(sigma, 1e-3)) ** 2, dim=0)
    padded = F.pad(image[:, None], [BLUR_RADIUS] * 4, mode="replicate")
    return F.conv2d(padded, torch.outer(taps, taps)[None, None])[:, 0]


def compute_diffusion_index(attribution: Tensor) -> float:
    """Return 100 (1 - G), where G is the Gini coefficient of `attribution`. It grows with the area that is used."""
    sorted_values = attribution.flatten().double().sort().values
    pixel_count = len(sorted_values)
    if not sorted_values.any():
        return 0.0
    ranks = torch.arange(1, pixel_count + 1).to(sorted_values)
    gini = ((2 * ranks - pixel_count - 1) * sorted_values).sum() / (pixel_count * sorted_values.sum())
    return 100 * (1 - gini.item())


@torch.no_grad()
def compute_feature_maps(model: Network, image: Tensor) -> list[tuple[str, Tensor]]:
    """Return each block's name and the channel mean of its output, (H, W), in execution order."""
    maps: list[tuple[str, Tensor]] = []
    names = {block: name for name, block in model.named_modules() if isinstance(block, HFEM | AblatedHFEM | IMDB)}
    hooks = [block.register_forward_hook(lambda m, _, y: maps.append((names[m], y[0].mean(0)))) for block in names]
    try:
        model(image)
    finally:
        for hook in hooks:
            hook.remove()
    for name, feature_map in maps:
        _check_finite(feature_map, f"the output of {name}")
    return maps

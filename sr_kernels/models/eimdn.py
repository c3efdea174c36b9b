"""EIMDN, the enhanced information multi-distillation network.

Its middle blocks (EIMDBs) are IMDBs with Ghost modules for stages, and its deep blocks are plain IMDBs. All have
coordinate attention. The blocks run twice with the same weights, the second time on the first pass's features.
models/eimdn.md says where the paper had to be interpreted.

Attribute names are state-dict keys, and so part of the stored format.
"""

from collections.abc import Callable, Mapping
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..nn.layers import CoordinateAttention, GhostConv
from ..runtime.fusion_guard import FusionGuard
from ..runtime.signature import NamedTensors
from .imdn import IMDB, ContrastAttention
from .network import Network, Option, count_blocks, create_conv3x3


class EIMDN(Network):
    """The defaults are eimdn-s. `channels` must be a multiple of 8."""

    DETECTION_KEY = "shrink.weight"
    PEAK_LIVE_FEATURE_MAPS: ClassVar = {"cpu": 4, "gpu": 7, "reference": 12}
    OPTIONS: ClassVar = {
        "feedback": (True, False),
        "attention": ("coordinate", "contrast"),
        "bicubic_skip": (False, True),
    }

    def __init__(
        self, scale: int = 4, channels: int = 64, middle_blocks: int = 3, deep_blocks: int = 3, **options: Option
    ) -> None:
        super().__init__(scale, options)
        attention = CoordinateAttention if self.options["attention"] == "coordinate" else ContrastAttention
        self.head = create_conv3x3(3, 4 * channels)
        self.shrink = nn.Conv2d(4 * channels, channels, 1)
        self.middle = nn.ModuleList(IMDB(channels, GhostConv, attention) for _ in range(middle_blocks))
        self.deep = nn.ModuleList(IMDB(channels, create_conv3x3, attention) for _ in range(deep_blocks))
        self.fuse = nn.Conv2d(2 * channels, channels, 1)
        if self.options["feedback"]:
            self.feedback = nn.Conv2d(2 * channels, channels, 1)
        self.refine = create_conv3x3(channels, channels)
        self.upsample = create_conv3x3(channels, 3 * scale**2)
        self._head_tail_guard = FusionGuard(self, only=("head", "shrink", "fuse", "feedback", "refine", "upsample"))

    def _upscale(self, x: Tensor) -> Tensor:
        return self._run_passes(x, returns_each_pass=False)[0]

    def _upscale_for_loss(self, x: Tensor) -> list[Tensor]:
        return self._run_passes(x, returns_each_pass=True)

    def _run_passes(self, x: Tensor, returns_each_pass: bool) -> list[Tensor]:
        weights = self._head_tail_guard.get_fusible_weights(self, x)
        get_shallow = self._create_shallow_getter(x, weights)
        features, outputs = get_shallow(), []
        for is_last in (False, True) if self.options["feedback"] else (True,):
            for block in self.middle:
                features = block(features)
            middle = features
            for block in self.deep:
                features = block(features)
            features = self._merge_features("fuse", [middle, features], weights)
            del middle
            if is_last or returns_each_pass:
                outputs.append(self._add_bicubic_skip(self._reconstruct(features, get_shallow(), weights), x))
            if not is_last:
                features = self._merge_features("feedback", [features, get_shallow()], weights)
        return outputs

    def _create_shallow_getter(self, x: Tensor, weights: NamedTensors | None) -> Callable[[], Tensor]:
        """Return a getter of the shallow features. The fused path recomputes them, to save a quarter of the memory."""
        if weights:
            weight, bias = _fold_convolutions(weights, "shrink", "head")
            return lambda: ops.conv2d(x, weight, bias)
        shallow = self.shrink(self.head(x))
        return lambda: shallow

    def _merge_features(self, layer: str, inputs: list[Tensor], weights: NamedTensors | None) -> Tensor:
        if weights:
            return ops.concat_conv1x1(inputs, weights[f"{layer}.weight"], weights[f"{layer}.bias"])
        return getattr(self, layer)(torch.cat(inputs, dim=1))

    def _reconstruct(self, features: Tensor, shallow: Tensor, weights: NamedTensors | None) -> Tensor:
        if weights:
            return ops.refine_and_upsample(features, shallow, weights, self.scale, skips_refine=False)
        return F.pixel_shuffle(self.upsample(self.refine(features + shallow)), self.scale)

    @staticmethod
    def _infer_sizes(state: Mapping[str, Tensor]) -> dict[str, int]:
        counts = {f"{name}_blocks": count_blocks(state, name) for name in ("middle", "deep")}
        return {"channels": len(state["shrink.bias"]), **counts}


def _fold_convolutions(weights: NamedTensors, outer: str, inner: str) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of one convolution that equals the 1x1 `outer` after `inner`.

    They are sums of products, because a matrix product would be rounded under autocast or with TF32 allowed.
    """
    mix, weight = weights[f"{outer}.weight"].flatten(1), weights[f"{inner}.weight"]
    folded = (mix[..., None] * weight.flatten(1)).sum(1).unflatten(1, weight.shape[1:])
    return folded, (mix * weights[f"{inner}.bias"]).sum(1) + weights[f"{outer}.bias"]

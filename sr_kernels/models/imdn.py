"""IMDN, the information multi-distillation network (Hui et al., 2019), and its block, the IMDB.

Attribute names are state-dict keys, and so part of the stored format.
"""

import re
from collections.abc import Callable, Mapping
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..ops.common.layers import leaky_relu
from ..ops.imdb.reference import compute_contrast
from ..ops.imdb.signature import get_stage_channels
from ..runtime.fusion_guard import FusionGuard
from .network import Network, Option, count_blocks, create_conv3x3

_CHECKPOINT_KEY_TEMPLATES = {
    r"fea_conv": "head",
    r"c\.0": "fuse",
    r"LR_conv": "refine",
    r"upsampler\.0": "upsample",
    r"IMDB(\d+)\.c([1-4])": "blocks.{}.stages.{}",
    r"IMDB(\d+)\.c5": "blocks.{}.proj_out",
    r"IMDB(\d+)\.cca\.conv_du\.0": "blocks.{}.attention.reduce",
    r"IMDB(\d+)\.cca\.conv_du\.2": "blocks.{}.attention.expand",
}


class ContrastAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(1, channels // 16)
        self.reduce = nn.Conv2d(channels, hidden, 1)
        self.expand = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(self.expand(F.relu(self.reduce(compute_contrast(x)))))


class IMDB(nn.Module):
    """Four stages that each distill a quarter of the channels, then attention over the distilled channels."""

    def __init__(
        self,
        channels: int,
        create_stage: Callable[[int, int], nn.Module] = create_conv3x3,
        create_attention: Callable[[int], nn.Module] = ContrastAttention,
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleList(create_stage(*stage_sizes) for stage_sizes in get_stage_channels(channels))
        self.attention = create_attention(channels)
        self.proj_out = nn.Conv2d(channels, channels, 1)
        self._fusion_guard = FusionGuard(self)

    def forward(self, x: Tensor) -> Tensor:
        if weights := self._fusion_guard.get_fusible_weights(self, x):
            return ops.imdb(x, weights)
        *first_stages, last_stage = self.stages
        quarter, distilled, remaining = x.shape[-3] // 4, [], x
        for stage in first_stages:
            distilled_part, remaining = leaky_relu(stage(remaining)).split([quarter, 3 * quarter], dim=-3)
            distilled.append(distilled_part)
        return self.proj_out(self.attention(torch.cat([*distilled, last_stage(remaining)], dim=-3))) + x


class IMDN(Network):
    """The defaults are the published network. `channels` must be a multiple of 4."""

    DETECTION_KEY = "fuse.weight"
    PEAK_LIVE_FEATURE_MAPS: ClassVar = {"cpu": 6, "gpu": 8, "reference": 21}

    def __init__(self, scale: int = 4, channels: int = 64, blocks: int = 6, **options: Option) -> None:
        super().__init__(scale, options)
        if blocks < 1:
            raise ValueError(f"IMDN needs at least one block, but blocks is {blocks}")
        self.head = create_conv3x3(3, channels)
        self.blocks = nn.ModuleList(IMDB(channels) for _ in range(blocks))
        self.fuse = nn.Conv2d(blocks * channels, channels, 1)
        self.refine = create_conv3x3(channels, channels)
        self.upsample = create_conv3x3(channels, 3 * scale**2)
        self._head_tail_guard = FusionGuard(self, only=("head", "fuse", "refine", "upsample"))

    def _upscale(self, x: Tensor) -> Tensor:
        if weights := self._head_tail_guard.get_fusible_weights(self, x):
            shallow = ops.conv2d(x, weights["head.weight"], weights["head.bias"])
            deep = self._compute_fused_deep_features(shallow, weights["fuse.weight"], weights["fuse.bias"])
            return ops.refine_and_upsample(deep, shallow, weights, self.scale, skips_refine=True)
        shallow = self.head(x)
        deep = leaky_relu(self.fuse(torch.cat(self._compute_block_outputs(shallow), dim=1)))
        return F.pixel_shuffle(self.upsample(self.refine(deep) + shallow), self.scale)

    def _compute_block_outputs(self, features: Tensor) -> list[Tensor]:
        outputs = [features]
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        return outputs[1:]

    def _compute_fused_deep_features(self, features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """`fuse` takes the blocks' outputs three at a time, so that they need not all be alive together."""
        columns, pending, accumulator = weight.chunk(len(self.blocks), dim=1), [], None
        for count, block in enumerate(self.blocks, 1):
            features = block(features)
            pending.append(features)
            is_last = count == len(self.blocks)
            if is_last or len(pending) == 3:
                weight_columns = torch.cat(columns[count - len(pending) : count], dim=1)
                accumulator = ops.concat_conv1x1(
                    pending, weight_columns, bias if is_last else torch.zeros_like(bias), accumulator, is_last
                )
                pending = []
        assert accumulator is not None
        return accumulator

    @staticmethod
    def _infer_sizes(state: Mapping[str, Tensor]) -> dict[str, int]:
        return {"channels": len(state["head.bias"]), "blocks": count_blocks(state, "blocks")}


def remap_checkpoint_key(key: str) -> str:
    """Translate a key of the authors' checkpoints, whose indices start at 1. Return any other key unchanged."""
    layer, _, kind = key.rpartition(".")
    for pattern, template in _CHECKPOINT_KEY_TEMPLATES.items():
        if match := re.fullmatch(pattern, layer):
            return f"{template.format(*(int(number) - 1 for number in match.groups()))}.{kind}"
    return key

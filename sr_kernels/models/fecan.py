"""FECAN, the feature-enhanced cascading attention network.

The paper's names:
    HFEM   high-frequency enhancement module, the repeated block
    ESA    enhanced shuffle attention
    MLSKA  multi-scale large separable kernel attention
    RCC    residual convolution connection, a depthwise 3x3 beside the two attentions
    SGFF   spatial gated feed-forward module
    FCB    feature connect block, a depthwise 3x3 that ends the block
    LSKAT  large separable kernel attention tail

Attribute names are state-dict keys, and so part of the stored format.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..nn.layers import LSKA
from ..ops import fecan as fecan_op
from ..ops.separable_dilated_conv.signature import Branch, get_halo
from ..runtime.fusion_guard import FusionGuard, is_hooked_or_patched
from .fecan_ablations import BLOCK_OPTIONS, AblatedHFEM
from .hfem import BRANCHES, HFEM
from .network import Network, Option, count_blocks, create_conv3x3
from .strips import (
    WINOGRAD_TILE_SIZE,
    DeferredStage,
    FullImageExecutor,
    get_strip_height,
    get_strip_pixel_count,
    select_executor,
)

TAIL = Branch(kernel_size=7, dilated_kernel_size=9, dilation=4)
OUTPUT_STAGE_HALO = max(2, WINOGRAD_TILE_SIZE)  # the head and `upsample` together reach 2 rows, as does bicubic


class LSKAT(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.proj_in = nn.Conv2d(channels, channels, 1)
        self.lska = LSKA(channels, *TAIL)
        self.proj_out = nn.Conv2d(channels, channels, 1)
        self._fusion_guard = FusionGuard(self)

    def forward(self, x: Tensor) -> Tensor:
        if weights := self._fusion_guard.get_fusible_weights(self, x):
            return ops.lskat(x, weights, *TAIL)
        t = F.gelu(self.proj_in(x))
        return self.proj_out(t * self.lska(t))


class FECAN(Network):
    """The defaults are fecan-tiny. `channels` must be a multiple of 3 and of `2 * groups`."""

    DETECTION_KEY = "head.weight"
    PEAK_LIVE_FEATURE_MAPS: ClassVar = {"cpu": 2, "gpu": 9, "reference": 14}
    UNFUSED_OPTIONS = frozenset(BLOCK_OPTIONS)
    OPTIONS = BLOCK_OPTIONS | {"tail": ("lskat", "conv", "none"), "bicubic_skip": (True, False)}

    def __init__(self, scale: int = 4, channels: int = 42, blocks: int = 5, groups: int = 3, **options: Option) -> None:
        super().__init__(scale, options)
        self.head = create_conv3x3(3, channels)
        block = partial(AblatedHFEM, options=self.options) if self.ablated & self.UNFUSED_OPTIONS else HFEM
        self.blocks = nn.ModuleList(block(channels, groups) for _ in range(blocks))
        tail = self.options["tail"]
        self.tail = (
            LSKAT(channels)
            if tail == "lskat"
            else create_conv3x3(channels, channels)
            if tail == "conv"
            else nn.Identity()
        )
        self.upsample = create_conv3x3(channels, 3 * scale**2)
        self._head_tail_guard = FusionGuard(self, only=("head", "upsample"))
        self._fusion_guard = FusionGuard(self)
        self._sizes = channels, blocks, groups

    def iter_output_strips(self, x: Tensor) -> Iterator[Tensor] | None:
        if pixel_count := self._get_strip_pixel_count(x):
            return self._create_output_stage(x, select_executor(x, pixel_count)).iter_strips(pixel_count)
        return None

    def estimate_peak_bytes(self, width: int, height: int) -> int:
        x = next(self.parameters()).new_empty(()).expand(1, 3, height, width)
        if pixel_count := self._get_strip_pixel_count(x):
            backend, feature_bytes, _ = self._get_bytes_per_pixel()
            strip_height = min(height, get_strip_height(width, HFEM.halo, pixel_count) + 2 * HFEM.halo)
            whole_image_bytes = height * width * (3 if backend == "reference" else 2) * feature_bytes
            return whole_image_bytes + strip_height * width * self._get_strip_bytes_per_pixel()
        if (options := self._get_fused_options(x)) and self._fusion_guard.get_weights(self):
            return height * width * fecan_op.estimate_bytes_per_pixel(x, options)
        return super().estimate_peak_bytes(width, height)

    def _get_strip_bytes_per_pixel(self) -> int:
        backend, feature_bytes, output_bytes = self._get_bytes_per_pixel()
        return self.PEAK_LIVE_FEATURE_MAPS[backend] * feature_bytes + 2 * output_bytes

    def _get_strip_pixel_count(self, x: Tensor) -> int | None:
        """Return the pixels in a strip of one image of `x`, or None if `x` must or can run whole."""
        # A replaced layer could change a halo, and a hook expects a whole tensor.
        if type(self) is not FECAN or self.ablated & self.UNFUSED_OPTIONS or is_hooked_or_patched(self):
            return None
        if not x.numel() or self._fusion_guard.get_weights(self) is None:
            return None
        batch, _, height, width = x.shape
        if options := self._get_fused_options(x):
            fused_bytes_per_pixel = batch * fecan_op.estimate_bytes_per_pixel(x, options)
            if height * width <= get_strip_pixel_count(x.device, fused_bytes_per_pixel):
                return None
        pixel_count = get_strip_pixel_count(x.device, batch * self._get_strip_bytes_per_pixel())
        return pixel_count if height > get_strip_height(width, OUTPUT_STAGE_HALO, pixel_count) else None

    def _get_fused_options(self, x: Tensor) -> fecan_op.Options | None:
        """Return the options of the op that fuses the whole network, or None if it does not support `x`."""
        if self.ablated or not self.options["bicubic_skip"]:
            return None
        options = fecan_op.create_options(x, *self._sizes, self.scale, BRANCHES, TAIL)
        return options if fecan_op.OP.supports_input(x, options) else None

    def _upscale(self, x: Tensor) -> Tensor:
        if (options := self._get_fused_options(x)) and (weights := self._fusion_guard.get_weights(self)):
            y = fecan_op.OP.try_launch(x, weights, options)
            if y is not None:
                return y
        return self._create_output_stage(x, FullImageExecutor()).run()

    def _create_output_stage(self, x: Tensor, executor: FullImageExecutor) -> DeferredStage:
        """Run the head, the blocks and the tail, and defer the stage that produces the output image."""
        if self.options["bicubic_skip"] and (weights := self._head_tail_guard.get_fusible_weights(self, x)):
            head = partial(ops.conv2d, weight=weights["head.weight"], bias=weights["head.bias"])
            deep = self._compute_deep_features(executor.run_local_stage(head, 1, x), executor)
            reconstruct = partial(ops.reconstruct, weights=weights, scale=self.scale)
            return DeferredStage(reconstruct, OUTPUT_STAGE_HALO, (deep, x), self.scale)
        shallow = executor.run_local_stage(self.head, 1, x)
        deep = self._compute_deep_features(shallow, executor)
        return DeferredStage(self._reconstruct, OUTPUT_STAGE_HALO, (deep, shallow, x), self.scale)

    def _compute_deep_features(self, features: Tensor, executor: FullImageExecutor) -> Tensor:
        for block in self.blocks:  # an nn.Sequential would keep its input alive to the end
            features = executor.run_block(block, features)
        return executor.run_local_stage(self.tail, get_halo(TAIL), features)

    def _reconstruct(self, deep: Tensor, shallow: Tensor, x: Tensor) -> Tensor:
        return self._add_bicubic_skip(F.pixel_shuffle(self.upsample(deep + shallow), self.scale), x)

    @staticmethod
    def _infer_sizes(state: Mapping[str, Tensor]) -> dict[str, int]:
        channels, blocks = len(state["head.bias"]), count_blocks(state, "blocks")
        gate = state.get("blocks.0.esa.attention.channel_weight")
        groups = 1 if gate is None else channels // (2 * len(gate))
        return {"channels": channels, "blocks": blocks, "groups": groups}

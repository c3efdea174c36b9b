"""Random patch sampling and augmentation of low-resolution (LR) and high-resolution (HR) image pairs."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..imaging.resize import UInt8Image, upsample_bicubic
from .cache import CachedPair
from .recipe import Recipe


class PatchDataset(Dataset[tuple[Tensor, Tensor]]):
    """Maps a step to the `shard` of its batch. The batch depends on the seed and the step, and not on the world size.

    Each element of `images` is an original pair followed by its downscaled variants.
    """

    def __init__(self, images: Iterable[list[CachedPair]], recipe: Recipe, shard: slice = slice(None)) -> None:
        self._recipe, self._shard = recipe, shard
        self._pairs: list[CachedPair] = []
        for variants in images:
            usable = [pair for pair in variants if min(pair.lr_height, pair.lr_width) >= recipe.patch_size]
            if variants[0] not in usable:
                size = recipe.patch_size * recipe.scale
                raise ValueError(f"{variants[0].hr_path} is smaller than the recipe's patches of {size}x{size}")
            self._pairs += usable
        # Images are sampled in proportion to their area, so that pixels are sampled about uniformly.
        self._cumulative_areas = np.cumsum([pair.lr_height * pair.lr_width for pair in self._pairs])

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        """Return the LR and HR batches as float32 NCHW in [0, 1], randomly flipped and rotated."""
        samples = [self._sample_patch(step, index) for index in range(self._recipe.batch_size)[self._shard]]
        lr_batch, hr_batch = (
            torch.from_numpy(np.stack(patches)).permute(0, 3, 1, 2) for patches in zip(*samples, strict=True)
        )
        return lr_batch.contiguous() / 255, hr_batch.contiguous() / 255

    def _sample_patch(self, step: int, sample_index: int) -> list[UInt8Image]:
        rng, size = np.random.default_rng([self._recipe.seed, step, sample_index]), self._recipe.patch_size
        pixel_index = rng.integers(self._cumulative_areas[-1])
        pair = self._pairs[np.searchsorted(self._cumulative_areas, pixel_index, "right")].load_pair()
        top, left = (int(rng.integers(length - size + 1)) for length in pair.lr_image.shape[:2])
        rotation_count, column_step = int(rng.integers(4)), rng.choice([1, -1])
        patches = [np.rot90(patch, rotation_count)[:, ::column_step].copy() for patch in pair.crop(top, left, size)]
        if rng.random() < self._recipe.synthetic_pattern_probability:
            _paste_synthetic_pattern(patches[0], patches[1], rng)
        if rng.random() < self._recipe.color_blend_probability:
            return _blend_random_color(patches, rng)
        return patches


def _paste_synthetic_pattern(lr_patch: UInt8Image, hr_patch: UInt8Image, rng: np.random.Generator) -> None:
    """Write noise, stripes or a checkerboard into `lr_patch`, and its bicubic upsampling into `hr_patch`.

    Downsampled photos never contain these patterns, but dithered images and screenshots do. FECAN multiplies features
    by features, so after long training without the patterns its output on them diverges by orders of magnitude.
    """
    size, scale = len(lr_patch), len(hr_patch) // len(lr_patch)
    (y, x), channel_count = np.indices((size, size)), rng.choice([1, 3])
    if rng.random() < 1 / 3:
        values = (y[..., None] + x[..., None] + rng.integers(2, size=channel_count)) % 2
    else:
        period_y, period_x = rng.choice([1, 2, 2, 3, 4, size, size, size], 2)
        values = rng.random((period_y, period_x, channel_count))[y % period_y, x % period_x]
    pattern = (255 * (values.round() if rng.random() < 0.5 else values)).round()
    rows, columns = (slice(size) if rng.random() < 0.5 else slice(rng.integers(size) + 1) for _ in range(2))
    lr_patch[rows, columns] = pattern[rows, columns]
    hr_region = np.s_[: scale * rows.stop, : scale * columns.stop]
    hr_patch[hr_region] = upsample_bicubic(lr_patch, scale)[hr_region]


def _blend_random_color(patches: list[UInt8Image], rng: np.random.Generator) -> list[UInt8Image]:
    """Blend all `patches` with one random, often saturated, color. Blending commutes with downsampling.

    Photos have few uniform or saturated regions, and a network trained without them produces border artifacts there.
    """
    color, opacity = 255 * rng.uniform(-0.5, 1.5, 3).clip(0, 1), rng.random() ** 2
    return [(opacity * patch + (1 - opacity) * color).round().astype(np.uint8) for patch in patches]

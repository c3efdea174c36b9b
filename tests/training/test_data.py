import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from sr_kernels.imaging.resize import upsample_bicubic
from sr_kernels.training.cache import cache_decoded_pairs
from sr_kernels.training.data import PatchDataset
from sr_kernels.training.layouts import find_pairs

from .conftest import RECIPE


def save_noise(path, height=4, width=4, scale=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(values.repeat(scale, 0).repeat(scale, 1)).save(path)


@pytest.fixture
def cache_images(tmp_path):
    def create_cache(*sizes, downscale_factors=()):
        for i, size in enumerate(sizes):
            save_noise(tmp_path / f"HR/{i}.png", *size, scale=3)
            save_noise(tmp_path / f"LR/{i}.png", *size)
        return cache_decoded_pairs(find_pairs(tmp_path, 3, "train"), tmp_path / ".decoded", 3, downscale_factors)

    return create_cache


def test_patches_are_aligned_and_depend_only_on_step(cache_images):
    images = cache_images((9, 13), (4, 5))
    dataset = PatchDataset(images, RECIPE)
    lr_batch, hr_batch = dataset[7]
    assert torch.equal(F.interpolate(lr_batch, scale_factor=3), hr_batch)
    assert not torch.equal(dataset[8][0], lr_batch)
    assert torch.equal(PatchDataset(images, RECIPE, slice(1, None, 4))[7][0], lr_batch[1::4])


def test_all_eight_flips_and_rotations_occur(cache_images):
    assert len(PatchDataset(cache_images((4, 4)), RECIPE)[0][0].unique(dim=0)) == 8


def test_image_smaller_than_patch_is_reported(cache_images):
    with pytest.raises(ValueError, match=r"1\.png is smaller"):
        PatchDataset(cache_images((4, 4), (3, 50)), RECIPE)


def test_downscaled_variants_smaller_than_patch_are_skipped(cache_images):
    images = cache_images((10, 20), downscale_factors=[0.5, 0.2])
    assert [pair.load_pair().hr_image.shape for pair in images[0]] == [(30, 60, 3), (15, 30, 3), (6, 12, 3)]
    lr_batch, hr_batch = PatchDataset(images, RECIPE)[0]
    assert 32 < (F.interpolate(lr_batch, scale_factor=3) == hr_batch).flatten(1).all(1).sum() < 64


def test_modified_image_invalidates_cache(cache_images):
    assert [cache_images(size)[0][0].load_pair().lr_image.shape for size in ((4, 5), (6, 5))] == [(4, 5, 3), (6, 5, 3)]


def test_memory_is_independent_of_dataset_size(cache_images):
    tracemalloc.start()
    PatchDataset(cache_images(*[(100, 100)] * 40), replace(RECIPE, batch_size=2))[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * 300 * 300 * 3 / 2


def test_div2k_layout(tmp_path):
    for split, name in (("train", "0001"), ("valid", "0801")):
        save_noise(tmp_path / f"DIV2K_{split}_HR/{name}.png")
        for degradation in ("bicubic", "unknown"):
            for scale in (2, 4):
                save_noise(tmp_path / f"DIV2K_{split}_LR_{degradation}/X{scale}/{name}x{scale}.png")
        hr_path, lr_path = (
            tmp_path / f"DIV2K_{split}_HR/{name}.png",
            tmp_path / f"DIV2K_{split}_LR_bicubic/X4/{name}x4.png",
        )
        assert find_pairs(tmp_path, 4, split) == [(hr_path, lr_path)]
    assert find_pairs(hr_path.parent, 4, "train") == [(hr_path, None)]
    with pytest.raises(ValueError, match=r"one x3 image for 0001\.png"):
        find_pairs(tmp_path, 3, "train")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("sets/a/train_HR/1 sets/a/train_LR/1 sets/a/val_HR/2", ["sets/a/train_HR/1 sets/a/train_LR/1"]),
        ("trainHR/1 trainLR/1 validHR/2", ["trainHR/1 trainLR/1"]),
        ("HR_train/1 LR_train/1", ["HR_train/1 LR_train/1"]),
        ("train/hr/1 train/lr/1 test/hr/2", ["train/hr/1 train/lr/1"]),
        ("1 Zagreb-HR/2 chrome/3", ["1", "Zagreb-HR/2", "chrome/3"]),
        ("1 Val-Gardena/2 export-LR/3", ["1", "Val-Gardena/2", "export-LR/3"]),
        ("HR/1 LR_bicubic_X2/1x2 LR_bicubic_X4/1x4", ["HR/1 LR_bicubic_X4/1x4"]),
        ("HR/a/1 HR/b/1 LR/a/1 LR/b/1", ["HR/a/1 LR/a/1", "HR/b/1 LR/b/1"]),
    ],
)
def test_other_layouts(files, expected, tmp_path):
    for name in files.split():
        save_noise(tmp_path / f"{name}.png")
    (tmp_path / "loop").symlink_to(tmp_path)
    pairs = find_pairs(tmp_path, 4, "train")
    assert [" ".join(str(p.relative_to(tmp_path).with_suffix("")) for p in pair if p) for pair in pairs] == expected


def test_training_directories_are_excluded_from_validation(tmp_path):
    save_noise(tmp_path / "DIV2K_train_HR/1.png")
    with pytest.raises(FileNotFoundError, match="no images to validate on"):
        find_pairs(tmp_path, 4, "valid")


def test_color_blending_keeps_alignment_and_produces_saturated_patches(cache_images):
    images = cache_images((9, 13))
    unblended, _ = PatchDataset(images, RECIPE)[0]
    lr_batch, hr_batch = PatchDataset(images, replace(RECIPE, color_blend_probability=0.5))[0]
    assert torch.equal(F.interpolate(lr_batch, scale_factor=3), hr_batch)
    assert 20 < (lr_batch == unblended).flatten(1).all(1).sum() < 44
    assert (lr_batch.amax((2, 3)) < 0.05).any()


def test_synthetic_checkerboards_have_bicubic_target(cache_images):
    images = cache_images((9, 13))
    lr_batch, hr_batch = (
        (255 * batch).round().byte().permute(0, 2, 3, 1).numpy()
        for batch in PatchDataset(images, replace(RECIPE, synthetic_pattern_probability=0.9))[0]
    )
    checkerboard = 255 * (np.indices((4, 4)).sum(0) % 2)
    indices = [i for i, patch in enumerate(lr_batch) if (patch[..., 0] == checkerboard).all()]
    assert indices
    assert all(np.array_equal(hr_batch[i], upsample_bicubic(lr_batch[i], 3)) for i in indices)

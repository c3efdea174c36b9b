"""Forward plus backward passes, their memory, and the overhead of a full training step."""

from dataclasses import replace
from statistics import median

import pytest
import torch
from PIL import Image
from skimage import data as photos

from sr_kernels.benchmarking import LIBRARY_NAME, create_runner, time_call
from sr_kernels.distributed import DistributedContext
from sr_kernels.training.cache import cache_decoded_pairs
from sr_kernels.training.data import PatchDataset
from sr_kernels.training.initialization import create_initial_model
from sr_kernels.training.layouts import find_pairs
from sr_kernels.training.recipe import load_recipe
from sr_kernels.training.trainer import Trainer

from .layers import OPS, build_training_case
from .memory import measure_peak_bytes

MODELS = ["fecan-tiny", "fecan-light", "eimdn-s"]


@pytest.mark.parametrize("name", [*MODELS, *OPS])
def test_forward_and_backward(record_speed, name):
    record_speed("training", name, *build_training_case(name), backward=True)


@pytest.mark.parametrize("name", MODELS)
def test_training_memory(results, name):
    fused, eager = (
        measure_peak_bytes(name, 48, 48, backend, batch_size=16, backward=True) / 1e6
        for backend in ("cpu", "reference")
    )
    row = {"case": name, "training_megabytes": {LIBRARY_NAME: fused, "eager": eager}}
    results.add_rows("training_memory", row | {"fraction_of_eager": fused / eager})
    assert fused <= eager / 2


@pytest.mark.usefixtures("_retain_freed_memory")
@pytest.mark.parametrize("name", MODELS)
def test_full_step(results, name, tmp_path):
    """Compare forward plus backward with a full step, which adds patch sampling, the loss, optimizers and the EMA."""
    Image.fromarray(photos.astronaut()).save(tmp_path / "photo.png")
    recipe = replace(load_recipe(f"{name}-x4"), batch_size=16, patch_size=48, ema_decay=0.999)
    pairs = cache_decoded_pairs(find_pairs(tmp_path, 4, "train"), tmp_path / ".decoded", 4, quiet=True)
    patches = PatchDataset(pairs, recipe)
    trainer = Trainer(create_initial_model(recipe, None), recipe, DistributedContext(torch.device("cpu")))
    functions = (
        create_runner(*build_training_case(name), "cpu", backward=True),
        lambda: trainer.step(*patches[trainer.global_step]),
    )
    samples = [[1000 * time_call(function)[0] for function in functions] for _ in range(16)][1:]
    passes_ms, step_ms = map(median, zip(*samples, strict=True))
    row = {"case": name, "step_ms": {"forward plus backward": passes_ms, "full step": step_ms}}
    results.add_rows("training_step", row | {"overhead": step_ms / passes_ms - 1})

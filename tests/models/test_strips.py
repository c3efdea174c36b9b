"""`upscale` gives one whole-image pass's values, in the memory that the model states."""

import os
import subprocess
import sys

import pytest
import torch

import sr_kernels as srk
from sr_kernels.models import strips

from ..conftest import ROOT
from ..equivalence import randomize_parameters


@pytest.fixture(autouse=True)
def _small_strips(monkeypatch):
    monkeypatch.setattr(strips, "STRIP_PIXELS", 1)


def create_small_model(**options):
    return randomize_parameters(srk.models.FECAN(channels=6, blocks=2, groups=1, **options))


@pytest.mark.parametrize("options", [{"scale": 2}, {"scale": 3}, {"tail": "conv", "bicubic_skip": False}], ids=str)
@pytest.mark.parametrize("height", [33, 168, 169, 350])
@torch.no_grad()
def test_strips_are_exact(options, height, kernels):
    model, x = create_small_model(**options), torch.rand(2, 3, height, 5)
    with srk.use_backend("cpu"):
        output_strips = list(model.iter_output_strips(x))
        torch.testing.assert_close(torch.cat(output_strips, dim=2), model(x))
    assert len(output_strips) == -(-height // 32)
    model, x = model.double(), x.double()
    torch.testing.assert_close(torch.cat(list(model.iter_output_strips(x)), dim=2), model(x), rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.register_forward_hook(lambda _, __, y: y.flip(-2)),
        lambda model: model.blocks[0].register_forward_hook(lambda _, __, y: y.flip(-2)),
        lambda model: setattr(model, "head", torch.nn.Conv2d(3, 6, 9, padding=4)),
        lambda model: setattr(model.upsample, "padding_mode", "circular"),
        lambda model: setattr(model, "blocks", create_small_model(esa=False).blocks),
    ],
)
def test_a_changed_model_runs_whole(change):
    model, x = create_small_model(), torch.rand(3, 200, 5)
    change(model)
    with srk.use_backend("reference"):
        torch.testing.assert_close(srk.upscale(x, model), model(x).clamp(0, 1))


@torch.no_grad()
def test_strips_have_the_same_bits_on_the_cpu_kernels(kernels, monkeypatch):
    monkeypatch.setattr(strips, "STRIP_PIXELS", 37 * 11)
    model, x = create_small_model(), torch.rand(1, 3, 130, 11)
    assert torch.equal(torch.cat(list(model.iter_output_strips(x)), dim=2), model(x))


def test_alpha_has_no_seams(monkeypatch):
    model, image = create_small_model(scale=3), torch.rand(4, 50, 7)
    strip_result = srk.upscale(image, model)
    monkeypatch.setattr(strips, "STRIP_PIXELS", 10**6)
    torch.testing.assert_close(strip_result, srk.upscale(image, model))


MEASURE_SCRIPT = """
import sys, torch, sr_kernels as srk
from pathlib import Path
from benchmarks.memory import read_status_bytes
from sr_kernels.inference import memory
name, backend, width, height = sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])
sizes = {"fecan-tiny": {"blocks": 1}, "eimdn-s": {"middle_blocks": 1, "deep_blocks": 2}}
model = srk.create_model(name, **sizes.get(name, {}))
with srk.use_backend(backend):
    srk.upscale(torch.zeros(3, 40, width, dtype=torch.uint8), model)
    Path("/proc/self/clear_refs").write_text("5")
    before = read_status_bytes("VmRSS")
    srk.upscale(torch.zeros(3, height, width, dtype=torch.uint8), model)
    estimate = memory.estimate_peak_bytes(model, (width, height), 3)[torch.device("cpu")]
    print((read_status_bytes("VmHWM") - before) / estimate)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(("name", "height"), [("fecan-tiny", 1500), ("eimdn-s", 300), ("imdn", 300)])
def test_the_stated_memory_is_enough_and_not_far_more(name, height, backend, kernels):
    command = [sys.executable, "-c", MEASURE_SCRIPT, name, backend, "400", str(height)]
    fraction = float(subprocess.check_output(command, cwd=ROOT, env=os.environ | {"MALLOC_MMAP_THRESHOLD_": "32768"}))
    assert 0.5 < fraction <= 1

"""Runs that earlier versions stored. Each directory in `released/` was written by the version that it is named after.

`checkpoint.pt` is from a run of `r.toml` that was stopped after step 2 of 4, and `finished.safetensors` from one that
completed. 90bd748 ran on the reference backend with one thread, so its weights do not depend on a kernel's rounding.
"""

import copy
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import sr_kernels as srk
from sr_kernels.training.trainer import Trainer

RELEASED_DIRECTORY = Path(__file__).parent / "released"
OPTIONS = ["--data", "hr", "--device", "cpu", "--out", "run", "--resume"]
FIXTURE_PLATFORM = ("2.14.1+cu130", "AMD EPYC", "AVX2")  # where released/90bd748 was written
PLATFORM = (torch.__version__, torch.cpu.get_capabilities()["cpu_name"], torch.backends.cpu.get_cpu_capability())


@pytest.fixture(autouse=True)
def _save_training_image(run_cli, save_photo):
    save_photo("hr/a.bmp", 32, 32)


@pytest.mark.parametrize("version", sorted(path.name for path in RELEASED_DIRECTORY.iterdir()))
@pytest.mark.parametrize("recipe", ["run/r.toml", "fecan-tiny-x4"])
def test_resume_from_released_checkpoint(run_cli, version, recipe, monkeypatch):
    step, states = Trainer.step, []
    monkeypatch.setattr(
        Trainer, "step", lambda *args: states.append(copy.deepcopy(args[0].state_dict())) or step(*args)
    )
    shutil.copytree(RELEASED_DIRECTORY / version, "run")
    assert run_cli("train", recipe, *OPTIONS).exit_code == 0
    assert [state["global_step"] for state in states] == [2, 3]

    # The optimizers' hyperparameters are not compared: they come from the recipe, and their keys vary with torch.
    actual = states[0] | {"optimizer": [optimizer["state"] for optimizer in states[0]["optimizer"]["optimizers"]]}
    stored = torch.load(RELEASED_DIRECTORY / version / "checkpoint.pt")["learner"]
    expected = {
        "model": stored["model"],
        "ema_model": stored["average"],
        "optimizer": [optimizer["state"] for optimizer in stored["optimiser"]["optimisers"]],
        "global_step": stored["steps_done"],
        "best_psnr": stored["best_psnr"],
    }
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    rewritten = torch.load("run/checkpoint.pt")
    assert (rewritten["format_version"], rewritten["trainer"]["global_step"]) == (2, 4)
    assert run_cli("train", recipe, *OPTIONS).exit_code == 0


@pytest.mark.parametrize("version", sorted(path.name for path in RELEASED_DIRECTORY.iterdir()))
def test_load_released_weights(version):
    path = RELEASED_DIRECTORY / version / "finished.safetensors"
    torch.testing.assert_close(srk.load_model(path).state_dict(), load_file(path), rtol=0, atol=0)


@pytest.mark.parametrize("has_checkpoint", [True, False], ids=["resumed", "from_recipe"])
def test_migrated_run_reaches_weights_of_90bd748(run_cli, has_checkpoint, set_threads):
    set_threads(1)
    shutil.copytree(RELEASED_DIRECTORY / "90bd748", "run")
    if not has_checkpoint:
        Path("run/checkpoint.pt").unlink()
    with srk.use_backend("reference"):
        result = run_cli("train", "run/r.toml", *OPTIONS)
    assert (result.exit_code, "step 2:" in result.out) == (0, not has_checkpoint)
    # PyTorch's rounding depends on its version and on the processor, so elsewhere the last bits may differ.
    tolerance = 0 if PLATFORM == FIXTURE_PLATFORM else 1e-5
    actual, expected = load_file("run/last.safetensors"), load_file("run/finished.safetensors")
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)

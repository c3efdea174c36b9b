import copy
import json
import re
import signal
import struct
import subprocess
import sys
from pathlib import Path

import filelock
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboardX.proto.event_pb2 import Event

import sr_kernels as srk
from sr_kernels.training.logger import TrainingLogger
from sr_kernels.training.trainer import Trainer

RECIPE = """
model = "{model}"
scale = 2
steps = 12
batch_size = 4
patch_size = 8
learning_rate = {learning_rate}
zero_init_upsample = true
validation_interval = 5
{extra_keys}
[architecture]
{architecture}
"""
FECAN = {"model": "fecan-tiny", "architecture": "channels = 12\nblocks = 1"}
EIMDN = {"model": "eimdn-s", "architecture": "channels = 8\nmiddle_blocks = 1\ndeep_blocks = 1\nbicubic_skip = true"}
BATCH_NORM = {"model": "fecan-tiny", "architecture": "channels = 12\nblocks = 1\nnorm = 'batch'"}
STATEFUL_OPTIONS = "muon_learning_rate = 1e-2\nema_decay = 0.9\ndownscale_factors = [0.7]"
COMMAND = ["train", "r.toml", "--data", "hr", "--valid", "hr", "--device", "cpu", "--out"]


@pytest.fixture
def write_recipe(run_cli, save_photo):
    save_photo("hr/a.png", 32, 32)

    def write_toml(network=FECAN, learning_rate=1e-3, extra_keys=""):
        Path("r.toml").write_text(RECIPE.format(**network, learning_rate=learning_rate, extra_keys=extra_keys))

    write_toml()
    return write_toml


def assert_same_weights(directory, other_directory, **tolerance):
    for name in ("last.safetensors", "best.safetensors"):
        weights = (load_file(Path(path, name)) for path in (directory, other_directory))
        torch.testing.assert_close(*weights, **({"rtol": 0, "atol": 0} | tolerance))


def read_logged_steps(directory):
    """Map each TensorBoard tag to its steps. A record is a length, a checksum, an event and a checksum."""
    steps = {}
    for path in Path(directory).glob("events.*"):
        data = path.read_bytes()
        while data:
            (length,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            for value in event.summary.value:
                steps.setdefault(value.tag, []).append(event.step)
    return steps


@pytest.mark.parametrize("network", [FECAN, EIMDN], ids=["FECAN", "EIMDN"])
def test_training_improves_psnr_and_saves_best_weights(run_cli, write_recipe, network):
    write_recipe(network, learning_rate=3e-3)
    assert re.findall(r"step (\d+)", run_cli(*COMMAND, "run", "--steps", 41).out)[-3:] == ["35", "40", "41"]

    def evaluate_psnr(model):
        return json.loads(run_cli("eval", "hr", "--model", model, "--scale", 2, "--json").out)[0]["psnr"]

    assert (
        evaluate_psnr("run/best.safetensors") >= evaluate_psnr("run/last.safetensors") > evaluate_psnr("bicubic") + 0.3
    )
    steps = read_logged_steps("run")
    assert steps["train/loss"] == [1, 20, 40]
    assert steps["valid/psnr"] == steps["samples/0"] == [*range(5, 41, 5), 41]
    assert not Path("run/.decoded").exists()


def test_existing_run_is_never_overwritten(run_cli, write_recipe, save_photo):
    run_cli(*COMMAND, "run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert "pass --resume" in run_cli(*COMMAND, "run").err
    assert "checkpoint has steps = 12" in run_cli(*COMMAND, "run", "--resume", "--steps", 20).err
    assert run_cli(*COMMAND, "run", "--resume").exit_code == 0
    with filelock.FileLock("run/.lock"):
        assert "run in progress" in run_cli(*COMMAND, "run", "--resume").err
    assert (
        "different files for --weights" in run_cli(*COMMAND, "run", "--resume", "--weights", "run/best.safetensors").err
    )
    save_photo("hr/b.png", 32, 32)
    assert "different files for --data" in run_cli(*COMMAND, "run", "--resume").err
    assert all(path.read_bytes() == content for path, content in before.items() if path.name != ".lock")
    torch.save({"format_version": 3}, "run/checkpoint.pt")
    assert "format_version is 3" in run_cli(*COMMAND, "run", "--resume").err
    Path("run/checkpoint.pt").unlink()
    assert "without a checkpoint" in run_cli(*COMMAND, "run", "--resume").err


@pytest.mark.parametrize("network", [EIMDN, BATCH_NORM], ids=["EIMDN", "BatchNorm"])
def test_resume_after_interrupted_save_is_bit_exact(run_cli, write_recipe, network, monkeypatch):
    write_recipe(network, extra_keys=STATEFUL_OPTIONS)
    replace, renames, interrupt_at = Path.replace, [], None

    def interrupt_replace(path, target):
        renames.append(target)
        if len(renames) == interrupt_at:
            raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", interrupt_replace)
    run_cli(*COMMAND, "uninterrupted")
    for rename_index in range(3, len(renames) + 1):
        interrupt_at = len(renames) + rename_index
        assert run_cli(*COMMAND, rename_index).exit_code == 130
        assert run_cli(*COMMAND, rename_index, "--resume").exit_code == 0
        assert_same_weights(str(rename_index), "uninterrupted")


def test_resume_after_sigkill_is_bit_exact(run_cli, write_recipe):
    write_recipe(extra_keys=STATEFUL_OPTIONS)
    command = [sys.executable, "-u", "-m", "sr_kernels", *COMMAND, "killed", "--steps", "60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("step 15"))  # it is about to save
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "step 5:" not in run_cli(*COMMAND, "killed", "--steps", 60, "--resume").out
    run_cli(*COMMAND, "uninterrupted", "--steps", 60)
    assert_same_weights("killed", "uninterrupted")


@pytest.mark.parametrize("corrupt_step", [7, 10])
def test_non_finite_loss_keeps_last_checkpoint(run_cli, write_recipe, corrupt_step, monkeypatch):
    step = Trainer.step

    def step_and_corrupt_weights(trainer, *batch):
        loss = step(trainer, *batch)
        if trainer.global_step == corrupt_step:
            trainer.get_eval_model().head.bias.data.fill_(3e38)
        return loss

    monkeypatch.setattr(Trainer, "step", step_and_corrupt_weights)
    result = run_cli(*COMMAND, "run")
    assert result.exit_code == 1
    assert "keeps the state after step 5" in result.err
    assert srk.load_model("run/last.safetensors")(torch.rand(3, 8, 8)).isfinite().all()


def test_run_that_failed_before_first_save_can_restart(run_cli, write_recipe):
    write_recipe(learning_rate=1e20)
    assert "lower learning rate" in run_cli(*COMMAND, "run").err
    write_recipe()
    assert run_cli(*COMMAND, "run").exit_code == 0


def test_validation_image_with_infinite_psnr_is_reported(run_cli, write_recipe):
    Image.new("RGB", (32, 32)).save("hr/black.png")
    assert "black.png: its PSNR under bicubic upsampling is infinite" in run_cli(*COMMAND, "run").err


def test_corrupt_image_is_reported_before_first_step(run_cli, write_recipe):
    Path("hr/b.png").write_bytes(Path("hr/a.png").read_bytes()[:200])
    result = run_cli(*COMMAND, "run")
    assert (result.exit_code, result.out) == (1, "")
    assert "b.png" in result.err
    Path("hr/b.png").unlink()
    assert run_cli(*COMMAND, "run").exit_code == 0


def test_ema_weights_are_saved(run_cli, write_recipe):
    write_recipe(extra_keys="ema_decay = 0.5")
    run_cli(*COMMAND, "run")
    state, saved = torch.load("run/checkpoint.pt")["trainer"], load_file("run/last.safetensors")["head.weight"]
    assert torch.equal(saved, state["ema_model"]["module.head.weight"])
    assert 0 < (saved - state["model"]["head.weight"]).abs().max() < 1e-3


def test_fine_tuning_at_different_scale(run_cli, write_recipe):
    run_cli(*COMMAND, "x2")
    write_recipe(learning_rate=1e-9, extra_keys="final_learning_rate = 0")
    assert run_cli(*COMMAND, "x3", "--scale", 3, "--weights", "x2/last.safetensors").exit_code == 0
    before, after = (srk.load_model(f"{name}/last.safetensors") for name in ("x2", "x3"))
    assert after.scale == 3
    torch.testing.assert_close(after.blocks.state_dict(), before.blocks.state_dict())


def test_two_processes_match_single_process(run_cli, write_recipe):
    write_recipe(EIMDN, extra_keys="ema_decay = 0.9")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    local = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    stdout = subprocess.check_output([*torchrun, *local, "-m", "sr_kernels", *COMMAND, "two"], text=True, timeout=200)
    assert stdout.replace("two", "one") == run_cli(*COMMAND, "one").out
    assert_same_weights("two", "one", atol=2e-5)


def test_non_finite_validation_output_is_not_scored(run_cli, write_recipe, monkeypatch):
    validate_model = TrainingLogger.validate_model

    def validate_corrupt_model(logger, step, model):
        model = copy.deepcopy(model)
        if step == 5:
            model.head.bias.data.fill_(torch.nan)
        return validate_model(logger, step, model)

    monkeypatch.setattr(TrainingLogger, "validate_model", validate_corrupt_model)
    result = run_cli(*COMMAND, "run")
    assert result.exit_code == 0
    assert "step 5 has no validation PSNR: hr/a.png" in result.err
    steps = read_logged_steps("run")
    assert steps["valid/psnr"] == steps["samples/0"] == [10, 12]


def test_run_that_took_lr_files_as_targets_is_not_resumed(run_cli, write_recipe, save_photo):
    save_photo("pairs/a_HR.png", 32, 32)
    save_photo("pairs/a_LR.png", 16, 16)
    command = ["train", "r.toml", "--data", "pairs", "--out", "run", "--steps", 1, "--resume"]
    assert "1 images, 1 of them with a low-resolution file" in run_cli(*command).out
    assert run_cli(*command).exit_code == 0
    checkpoint = torch.load("run/checkpoint.pt")
    del checkpoint["inputs"]["--data pairs"]  # the remaining hash is that of the same two files as targets
    torch.save(checkpoint, "run/checkpoint.pt")
    assert "--data now pairs pairs/a_HR.png with pairs/a_LR.png" in run_cli(*command).err

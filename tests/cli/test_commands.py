import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import sr_kernels as srk


@pytest.mark.parametrize("command", ["upscale", "eval", "train", "export", "explain", "bench", "info"])
def test_help_does_not_import_torch(command):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sr_kernels", command, "--help"], capture_output=True, text=True
    )
    assert process.stdout.startswith(f"usage: sr-kernels {command}")
    assert "torch" not in process.stderr.split()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("upscale missing.png", "missing.png does not exist"),
        ("upscale a\x1b[2J\nb.png", r"a\x1b[2J\nb.png does not exist"),
        ("upscale text.png", "cannot identify"),
        ("upscale empty", "no images in empty"),
        ("upscale hr/a.png -o a.xyz", "must end in one of"),
        ("upscale hr -o a.png", "must be a directory"),
        ("upscale hr/a.png --scale 5", "invalid choice"),
        ("upscale hr/a.png --model fecan", "there are weights for fecan-tiny x2"),
        ("upscale hr/a.png --model nothing", "neither a file nor a model"),
        ("upscale hr/a.png --model text.png", "not a checkpoint"),
        ("upscale hr/a.png --device abacus", "cannot use device 'abacus'"),
        ("eval missing", "missing is not a directory"),
        ("eval .", "cannot use text.png"),  # and not hr/a.png, which is in a subdirectory
        ("eval hr", "too small to score"),
        ("eval hr --lr hr", "x4 needs 5x4"),
        ("eval hr hr --lr hr", "one HR_DIR"),
        ("train nothing --data hr --out run", "fecan-tiny-x4"),
        ("train fecan-tiny-x4 --data hr --out run", "smaller than the recipe's patches"),
        ("train fecan-tiny-x4 --data hr --valid small --out run", "too small to score"),
        ("bench --size 64", "such as 320x180"),
    ],
)
def test_invalid_input_prints_single_line_error(run_cli, save_photo, arguments, message):
    save_photo("hr/a.png")
    save_photo("small/b.png")
    Path("empty").mkdir()
    Path("text.png").write_text("hello, world")
    result = run_cli(*filter(None, arguments.split(" ")))
    assert result.exit_code in (1, 2)
    assert len(result.err.splitlines()) == 1
    assert message in result.err


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        (2, [(33.67, 0.9303), (30.33, 0.8699)]),
        (3, [(30.40, 0.8689), (27.63, 0.7759)]),
        (4, [(28.43, 0.8111), (26.09, 0.7048)]),
    ],
)
def test_eval_reproduces_published_bicubic_scores(run_cli, data, scale, expected):
    result = run_cli(
        "eval", data / "test/Set5/HR", data / "test/Set14/HR", "--model=bicubic", "--scale", scale, "--json"
    )
    for row, (psnr, ssim) in zip(json.loads(result.out), expected, strict=True):
        assert row["psnr"] == pytest.approx(psnr, abs=0.006)
        assert row["ssim"] == pytest.approx(ssim, abs=0.00006)


def test_eval_reads_lr_directory(run_cli, data):
    result = run_cli("eval", data / "test/Set5/HR", "--model=bicubic", "--lr", data / "test/Set5/LR_bicubic/X4")
    assert "5 images, PSNR 28.43 dB, SSIM 0.8111" in result.out


def test_bench_prints_timings(run_cli, kernels):
    result = run_cli("bench", "--size", "16x12", "--rounds", 1, "--device", "cpu")
    assert re.findall(r"^(\S.*?) +[\d.]+ ms", result.out, re.M) == ["sr_kernels", "eager", "eager channels-last"]
    assert "of the FMA peak" in result.out


def test_info_prints_versions_and_backend(run_cli, kernels):
    out = run_cli("info", "--device", "cpu").out
    assert all(fact in out for fact in (srk.__version__, torch.__version__, "cpu: fused", "fecan-tiny x4"))

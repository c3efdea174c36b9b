import os
import re
import struct
import subprocess
import sys
import threading
import zlib
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

import sr_kernels as srk
from sr_kernels.inference import batch

from ..conftest import ROOT
from .conftest import list_files, load_image


def test_output_matches_python_api_and_uses_kernels(run_cli, save_photo, launches):
    source = save_photo("f\u00f6to [1] \u732b.JPG")
    result = run_cli("upscale", source.name, "--device", "cpu")
    assert (result.exit_code, result.err) == (0, "")
    assert "f\u00f6to [1] \u732b_x4.png (92x68)" in result.out
    assert "lskat" in launches
    expected = srk.upscale(load_image(source), srk.create_model("fecan-tiny", pretrained=True))
    np.testing.assert_array_equal(load_image("f\u00f6to [1] \u732b_x4.png"), expected)


def test_weights_file_determines_scale(run_cli, save_photo):
    srk.save_model(srk.models.FECAN(scale=2, blocks=1), "m.safetensors")
    assert run_cli("upscale", save_photo("a.png"), "--model", "m.safetensors", "-o", "b.webp").exit_code == 0
    assert (load_image("b.webp").format, load_image("b.webp").size) == ("WEBP", (46, 34))
    assert "trained for x2, but --scale is 3" in run_cli("upscale", "a.png", "--model=m.safetensors", "--scale=3").err


def test_directory_is_mirrored_despite_corrupt_image(run_cli, save_photo):
    for name in ("in/a.png", "in/a.jpg", "in/sub/b.v2.webp", "in/.hidden/c.png"):
        save_photo(name)
    Path("in/notes.txt").write_text("not an image")
    Path("in/corrupt.png").write_bytes(Path("in/a.png").read_bytes()[:200])
    result = run_cli("upscale", "in", "-o", "out")
    assert list_files("out") == ["a.jpg_x4.png", "a.png_x4.png", "sub/b.v2_x4.png"]
    assert result.exit_code == 1
    assert [line.split(": ")[2] for line in result.err.splitlines()] == [str(Path("in/corrupt.png"))]


def test_symlinked_image_gets_separate_output(run_cli, save_photo):
    Path("b.png").symlink_to(save_photo("a.png"))
    run_cli("upscale", ".", "a.png", "-o", "out")
    assert list_files("out") == ["a_x4.png", "b_x4.png"]


def test_decoding_and_encoding_overlap_inference(run_cli, save_photo, monkeypatch):
    """Inference on b returns only after the encoder of a and the decoder of c have reached the same barrier."""
    barrier = threading.Barrier(3, timeout=20)

    def wait_at_barrier(name, predicate):
        function = getattr(batch, name)
        monkeypatch.setattr(batch, name, lambda *args: (predicate(*args) and barrier.wait(), function(*args))[1])

    save_photo("in/a.png"), save_photo("in/b.png", 9, 9), save_photo("in/c.png")
    wait_at_barrier("write_image_file", lambda _, path, *__: path.name == "a_x4.png")
    wait_at_barrier("upscale_with_retry", lambda image, *_: image.frames[0].size == (9, 9))
    wait_at_barrier("open_image", lambda path: path.name == "c.png")
    assert run_cli("upscale", "in", "-o", "out").exit_code == 0


def test_torchrun_shards_directory_despite_corrupt_image(run_cli, save_photo):
    for name in "bcdef":
        save_photo(f"in/{name}.png")
    Path("in/a.png").write_bytes(b"corrupt")
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "--tee=1"]
    command += ["-m", "sr_kernels", "upscale", "in", "-o", "out", "--device=cpu"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode != 0
    assert list_files("out") == [f"{name}_x4.png" for name in "bcdef"]
    by_rank = sorted(re.findall(r"(\d)\]:in.(\w)\.png ->", process.stdout))
    assert by_rank == [("0", "c"), ("0", "e"), ("1", "b"), ("1", "d"), ("1", "f")]


def test_upscale_files_matches_command(run_cli, save_photo):
    model = srk.create_model("fecan-tiny", pretrained=True)
    save_photo("in/a.png"), save_photo("in/sub/b.jpg")
    results = srk.upscale_files("in", model, "api")
    assert [(result.target, result.size) for result in results] == [
        (Path(f"api/{n}_x4.png"), (92, 68)) for n in ("a", "sub/b")
    ]
    run_cli("upscale", "in", "-o", "command", "--device=cpu")
    assert [Path("api", n).read_bytes() for n in list_files("api")] == [
        Path("command", n).read_bytes() for n in list_files("api")
    ]
    save_photo("in/c.png")
    with pytest.raises(ExceptionGroup, match="2 of 3 images failed") as exception_info:
        srk.upscale_files(["in"], model, "api")
    assert [type(error) for error in exception_info.value.exceptions] == [FileExistsError] * 2
    assert Path("api/c_x4.png").exists()


def write_header_only_png(path, width, height):
    """Write a PNG whose header has `width` and `height`, and whose pixel data cannot be decoded."""
    Image.new("RGB", (1, 1)).save(path)
    data = bytearray(Path(path).read_bytes())
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path(path).write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("size", "target", "message"),
    [
        ((200_000, 150_000), "b.png", r"200000x150000 pixels need \d+\.\d GB of memory, and [\d.]+ GB are free"),
        ((4096, 10), "b.webp", "cannot store 16384x40 pixels: its limit is 16383 per side"),
        ((10, 16400), "b.jpg", "cannot store 40x65600 pixels: its limit is 65500"),
        ((250_001, 1), "b.png", "its limit is 1000000 per side; write a .tif"),
        ((5000, 5000), "b.avif", "its limit is 268435456 in total"),
    ],
)
def test_oversized_image_is_rejected_from_header(run_cli, size, target, message):
    assert re.search(message, run_cli("upscale", write_header_only_png("a.png", *size), "-o", target).err)
    assert list_files() == ["a.png"]


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces these limits")
@pytest.mark.parametrize(("resource_name", "usage_field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_image_beyond_ulimit_is_rejected_from_header(run_cli, save_photo, resource_name, usage_field):
    run_cli("upscale", save_photo("b.png"), "--device=cpu")  # imports everything before the usage is measured
    process, resource = psutil.Process(), getattr(psutil, resource_name)
    limits = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), usage_field) + 10**9, limits[1]))
    try:
        result = run_cli("upscale", write_header_only_png("a.png", 4000, 3000), "--device=cpu")
    finally:
        process.rlimit(resource, limits)
    assert re.search(r"4000x3000 pixels need [\d.]+ GB of memory, and (0.9|1.0|1.1) GB are free", result.err)


@pytest.mark.parametrize(
    ("device", "rank_count", "expected"), [("cuda", 8, 12), ("cuda", 200, 1), ("cuda", 1, 1), ("cpu", 8, 1)]
)
def test_gpu_ranks_divide_cores_for_encoding(monkeypatch, set_threads, device, rank_count, expected):
    set_threads(1)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(rank_count))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(96)), raising=False)
    assert batch.get_encoder_count(torch.device(device)) == expected


def test_encoders_run_concurrently(run_cli, save_photo, monkeypatch):
    barrier, write_image_file = threading.Barrier(4, timeout=20), batch.write_image_file
    monkeypatch.setattr(batch, "get_encoder_count", lambda _: 4)
    monkeypatch.setattr(batch, "write_image_file", lambda *args: (barrier.wait(), write_image_file(*args)))
    assert run_cli("upscale", *(save_photo(f"{name}.png") for name in "abcd")).exit_code == 0


def test_upscale_does_not_import_training(save_photo):
    script = "import sys; from sr_kernels.cli import main; assert main(sys.argv[1:]) == 0; print(*sys.modules)"
    command = [sys.executable, "-c", script, "upscale", save_photo("a.png"), "--device=cpu"]
    modules = subprocess.check_output(command, cwd=ROOT, text=True).split()
    assert "sr_kernels.cli.upscale" in modules
    assert [name for name in modules if name.startswith(("sr_kernels.training", "tensorboardX"))] == []

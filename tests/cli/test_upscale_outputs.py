"""Output names, existing outputs, formats, and runs that are stopped."""

import errno
import io
import os
import signal
import sys
import unicodedata
from pathlib import Path

import pytest
from PIL import Image

import sr_kernels as srk
from sr_kernels.cli import export
from sr_kernels.files import write_atomically
from sr_kernels.imaging import writing
from sr_kernels.inference import batch
from sr_kernels.inference.precision import upscale_with_retry

from .conftest import list_files, load_image


@pytest.mark.parametrize("target", ["b.png", "a.png"])
def test_existing_output_requires_overwrite_flag(run_cli, save_photo, target):
    save_photo("a.png")
    before = save_photo(target).read_bytes()
    result = run_cli("upscale", "a.png", "-o", target)
    assert (result.exit_code, Path(target).read_bytes()) == (1, before)
    assert "--overwrite" in result.err
    assert run_cli("upscale", "a.png", "-o", target, "--overwrite").exit_code == 0
    assert load_image(target).size == (92, 68)


def test_overwrite_keeps_permissions(run_cli, save_photo):
    save_photo("a_x4.png").chmod(0o600)
    assert run_cli("upscale", save_photo("a.png"), "--overwrite").exit_code == 0
    assert (load_image("a_x4.png").size, Path("a_x4.png").stat().st_mode & 0o777) == ((92, 68), 0o600)


@pytest.mark.parametrize(("flags", "exit_code"), [([], 1), (["--skip-existing"], 0)])
def test_output_of_concurrent_run_is_not_replaced(run_cli, save_photo, monkeypatch, flags, exit_code):
    def write_target_during_inference(*args):
        Path("a_x4.png").write_text("other run")
        return upscale_with_retry(*args)

    monkeypatch.setattr(batch, "upscale_with_retry", write_target_during_inference)
    result = run_cli("upscale", save_photo("a.png").name, *flags)
    assert (result.exit_code, Path("a_x4.png").read_text()) == (exit_code, "other run")
    assert "a_x4.png exists" in result.out + result.err
    assert list_files() == ["a.png", "a_x4.png"]


def test_export_does_not_replace_output_of_concurrent_run(run_cli, monkeypatch):
    def export_after_other_run(_, path):
        path.write_text("other run")
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("this run")
        return 0.0

    monkeypatch.setattr(export, "export_onnx", export_after_other_run)
    assert "a.onnx exists" in run_cli("export", "fecan-tiny", "-o", "a.onnx").err
    assert Path("a.onnx").read_text() == "other run"


def test_skip_existing_resumes_batch(run_cli, save_photo):
    save_photo("in/a.png"), save_photo("in/b.png")
    existing_bytes = save_photo("out/a_x4.png").read_bytes()
    result = run_cli("upscale", "in", "-o", "out", "--skip-existing")
    assert (result.exit_code, result.err) == (0, "")
    assert f"skipping {Path('in/a.png')}" in result.out
    assert (Path("out/a_x4.png").read_bytes(), load_image("out/b_x4.png").size) == (existing_bytes, (92, 68))


@pytest.mark.parametrize("obstacle", ["out/sub/a_x4.png", "out/sub"])
def test_skip_existing_fails_on_file_that_is_no_output(run_cli, save_photo, obstacle):
    save_photo("in/sub/a.png")
    Path(obstacle).parent.mkdir(parents=True)
    Path(obstacle).touch()
    assert run_cli("upscale", "in", "-o", "out", "--skip-existing").exit_code == 1


def test_format_and_quality(run_cli, save_photo):
    save_photo("in/a.png")
    for quality in (20, 90):
        assert run_cli("upscale", "in", "-o", quality, "--format", "JPG", "--quality", quality).exit_code == 0
        Image.new("RGB", (8, 8)).save(expected := io.BytesIO(), "JPEG", quality=quality)
        assert load_image(f"{quality}/a_x4.jpg").quantization == load_image(expected).quantization


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format xyz", "must end in one of"),
        ("--format jpg -o b.png", "--format is jpg, but -o names the PNG file b.png"),
        ("--quality 80", "requires a lossy format"),
        ("--quality 80 --format png", "PNG has no quality setting"),
        ("--quality 101 -o b.jpg", "from 1 to 100"),
        ("--overwrite --skip-existing", "not allowed with"),
    ],
)
def test_invalid_output_options_are_rejected(run_cli, save_photo, flags, message):
    result = run_cli("upscale", save_photo("a.png"), *flags.split())
    assert (bool(result.exit_code), list_files()) == (True, ["a.png"])
    assert message in result.err


def test_upscale_files_has_same_options(run_cli, save_photo):
    model, options = srk.create_model("fecan-tiny", pretrained=True), {"format": "webp", "quality": 30}
    srk.upscale_files(save_photo("in/a.png"), model, "api", **options)
    save_photo("in/b.png")
    results = srk.upscale_files("in", model, "api", skip_existing=True, **options)
    assert [(result.target.name, result.size) for result in results] == [("a_x4.webp", None), ("b_x4.webp", (92, 68))]
    run_cli("upscale", "in/b.png", "-o", "b.webp", "--quality=30", "--device=cpu")
    assert Path("api/b_x4.webp").read_bytes() == Path("b.webp").read_bytes()
    with pytest.raises(ValueError, match="mutually exclusive"):
        srk.upscale_files("in", model, overwrite=True, skip_existing=True)


def test_sources_with_same_output_path_fail_alone(run_cli, save_photo):
    sources = [save_photo(name) for name in ("x/a.png", "y/a.png", "y/b.png")]
    result = run_cli("upscale", *sources, "-o", "out", "--overwrite")
    assert (result.exit_code, len(result.err.splitlines()), list_files("out")) == (1, 2, ["b_x4.png"])
    assert run_cli("upscale", "x", "y", "-o", "trees").exit_code == 0
    assert list_files("trees") == ["x/a_x4.png", "y/a_x4.png", "y/b_x4.png"]


@pytest.mark.parametrize(
    "names",
    [
        ("a.png", "A.PNG", "other.png"),
        ("\u00e9.png", "e\u0301.png"),
        ("sub/a.png", "SUB/a.png"),
        ("a.png", "a.jpg", "a.png.jpg"),
        ("n" * 250 + "1.png", "n" * 250 + "2.png", "\u732b" * 83 + ".png"),
    ],
    ids=["case", "normalization", "directory-case", "suffix", "length"],
)
def test_each_source_gets_distinct_stable_name(run_cli, save_photo, names):
    for index, name in enumerate(names):
        save_photo(f"in/{name}", width=5 + index)
    if len(list_files("in")) < len(names):
        pytest.skip("the file system treats these names as one")
    result = run_cli("upscale", "in", "-o", "in/out", "--format=bmp")
    assert (result.exit_code, result.err) == (0, "")
    outputs = list_files("in/out")
    assert sorted(load_image(f"in/out/{name}").width for name in outputs) == [20, 24, 28][: len(names)]
    assert len({unicodedata.normalize("NFC", name).casefold() for name in outputs}) == len(names)
    assert run_cli("upscale", "in", "-o", "in/out", "--format=bmp", "--skip-existing").exit_code == 0
    assert list_files("in/out") == outputs


def test_input_with_name_of_output_is_upscaled_and_kept(run_cli, save_photo):
    save_photo("a.png")
    before = save_photo("a_x4.png", 9, 9).read_bytes()
    for _ in range(2):
        assert run_cli("upscale", ".", "--overwrite").exit_code == 0
        assert list_files() == ["a.png", "a.png_x4.png", "a_x4.png", "a_x4_x4.png"]
    assert Path("a_x4.png").read_bytes() == before


def test_full_disk_leaves_no_file(run_cli, save_photo, monkeypatch):
    def raise_disk_full(image, file, *_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writing, "encode_image", raise_disk_full)
    result = run_cli("upscale", save_photo("a.png").name)
    assert (result.exit_code, list_files()) == (1, ["a.png"])
    assert "No space left on device: 'a_x4.png'" in result.err


@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_signal_leaves_only_complete_files(run_cli, save_photo, monkeypatch, number, exit_code):
    def raise_signal_at_image_b(image, *args):
        if image.frames[0].size == (9, 9):
            assert signal.getsignal(number) != signal.SIG_DFL, "the signal would kill the process"
            signal.raise_signal(number)
        return upscale_with_retry(image, *args)

    save_photo("in/a.png"), save_photo("in/b.png", 9, 9), save_photo("in/c.png")
    monkeypatch.setattr(batch, "upscale_with_retry", raise_signal_at_image_b)
    # A shell starts background jobs with SIGINT ignored.
    interrupt_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run_cli("upscale", "in", "-o", "out").exit_code == exit_code
    finally:
        signal.signal(signal.SIGINT, interrupt_handler)
    assert [load_image(f"out/{name}").size for name in list_files("out")] == [(92, 68)]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("stream_name", ["stdout", "stderr"])
@pytest.mark.parametrize("state", ["broken pipe", "closed at startup", "ASCII"])
def test_unusable_stream_does_not_stop_batch(run_cli, save_photo, monkeypatch, stream_name, state):
    for name in ("\u732b1", "\u732b2", "\u732b3"):
        save_photo(f"in/{name}.png")
    Path("in/\u732b0.png").write_text("corrupt")
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor) as reader, os.fdopen(write_descriptor, "w", encoding="ascii") as writer:
        if state == "broken pipe":
            reader.close()
        with monkeypatch.context() as patch:
            patch.setattr(sys, stream_name, None if state == "closed at startup" else writer)
            assert run_cli("upscale", "in", "-o", "out").exit_code == 1
    assert len(list_files("out")) == 3

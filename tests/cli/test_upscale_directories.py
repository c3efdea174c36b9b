"""Which entries of a directory are upscaled, and how the others are reported."""

import errno
import os
import re
from pathlib import Path

import pytest

import sr_kernels as srk
from sr_kernels.imaging.files import find_images

from .conftest import list_files, load_image


@pytest.fixture(params=["unreadable directory", "dangling link", "link loop"])
def unreadable_path(request, run_cli, save_photo, monkeypatch):
    """Create `in/a.png` and the returned entry next to it."""
    save_photo("in/a.png")
    path, iterdir = Path("in/more"), Path.iterdir

    def deny_listing(directory):  # chmod would have no effect on root
        if directory == path:
            raise PermissionError(errno.EACCES, "Permission denied", str(directory))
        return iterdir(directory)

    if request.param == "unreadable directory":
        path.mkdir()
        monkeypatch.setattr(Path, "iterdir", deny_listing)
    else:
        path.symlink_to("missing" if request.param == "dangling link" else "more")
    return path


def test_unreadable_entry_fails_alone(run_cli, unreadable_path):
    result = run_cli("upscale", "in", "-o", "out")
    assert (result.exit_code, list_files("out")) == (1, ["a_x4.png"])
    assert [line.split(": ")[2] for line in result.err.splitlines()] == [str(unreadable_path)]


def test_unreadable_entry_raises_in_python_api(unreadable_path):
    with pytest.raises(ExceptionGroup, match="1 of 2 images failed") as exception_info:
        srk.upscale_files("in", srk.create_model("fecan-tiny"), "out")
    assert exception_info.value.exceptions[0].__notes__ == [f"while upscaling {unreadable_path}"]
    assert list_files("out") == ["a_x4.png"]
    with pytest.raises(ValueError, match=r"cannot use in.more"):
        find_images(Path("in"))


@pytest.mark.parametrize("command", ["eval in --model bicubic", "train fecan-tiny-x4 --data in --out run"])
def test_dangling_link_stops_eval_and_train(run_cli, save_photo, command):
    save_photo("in/a.png")
    Path("in/b.png").symlink_to("missing.png")
    result = run_cli(*command.split())
    assert result.exit_code == 1
    assert f"{Path('in/b.png')} (a dangling link)" in result.err


def test_images_are_found_by_content(run_cli, save_photo):
    save_photo("in/a", format="JPEG"), save_photo("in/b.download", format="PNG"), save_photo("in/c.jp2")
    save_photo("in/d.dds"), save_photo("in/e.mpo")
    result = run_cli("upscale", "in", "-o", "out")
    assert (result.exit_code, list_files("out")) == (0, [f"{stem}_x4.png" for stem in "abcde"])


@pytest.mark.parametrize("name", ["b.heic", "b.jxl", "b.svg", "b"])
def test_undecodable_image_is_failure(run_cli, save_photo, name):
    save_photo("in/a.png")
    Path("in", name).write_bytes(b"\xff\xd8\xff corrupt")
    result = run_cli("upscale", "in", "-o", "out")
    assert (result.exit_code, list_files("out")) == (1, ["a_x4.png"])
    assert f"{Path('in', name)}: " in result.err


def test_skipped_entries_are_named(run_cli, save_photo):
    for name in ("a.png", ".b.png", ".cache/c.png"):
        save_photo(f"in/{name}")
    for name in ("data.xyz", "notes.txt", "._a.png", ".DS_Store"):
        Path("in", name).write_text("not an image")
    os.mkfifo("in/fifo.png")
    expected = [str(Path("in", name)) for name in (".b.png", ".cache", "data.xyz", "fifo.png")]
    result = run_cli("upscale", "in", "-o", "out")
    assert (result.exit_code, result.err, list_files("out")) == (0, "", ["a_x4.png"])
    assert [line.split(": ")[0] for line in result.out.splitlines()[:-1]] == [f"skipping {path}" for path in expected]
    with pytest.warns(UserWarning, match="skipping") as records:
        srk.upscale_files("in", srk.create_model("fecan-tiny"), "api")
    assert [str(record.message).split(": ")[0] for record in records] == [f"skipping {path}" for path in expected]
    for recursive in (True, False):
        with pytest.warns(UserWarning, match=".*".join(map(re.escape, expected))):
            assert find_images(Path("in"), recursive) == [Path("in/a.png")]


def test_symlinked_directory_is_scanned_once(run_cli, save_photo):
    save_photo("in/sub/a.png"), save_photo("elsewhere/b.png"), save_photo("c.png")
    for name, target in (("alias", "sub"), ("linked", "../elsewhere"), ("parent", ".."), ("sub/loop", "..")):
        Path("in", name).symlink_to(target)
    result = run_cli("upscale", "in", "-o", "out")
    assert (result.exit_code, list_files("out")) == (0, ["linked/b_x4.png", "sub/a_x4.png"])
    assert result.out.count("skipping") == 3


@pytest.mark.parametrize("output", [[], ["-o", "in/out"], ["-o", "in"]])
def test_second_run_skips_earlier_outputs(run_cli, save_photo, output):
    for name in ("in/a.png", "in/a.jpg", "in/sub/b.png"):
        save_photo(name)
    run_cli("upscale", "in", *output)
    before = list_files()
    assert len(before) == 6
    assert run_cli("upscale", "in", *output, "--overwrite").exit_code == 0
    assert list_files() == before
    run_cli("upscale", "in", "-o", "elsewhere")
    assert list_files("elsewhere") == ["a.jpg_x4.png", "a.png_x4.png", "sub/b_x4.png"]


def test_low_resolution_file_named_like_output_is_upscaled(run_cli, save_photo):
    save_photo("set/HR/baby.png", 32, 32), save_photo("set/LR/baby_x4.png", 8, 8)
    assert run_cli("upscale", "set", "-o", "out").exit_code == 0
    assert list_files("out") == ["HR/baby_x4.png", "LR/baby_x4_x4.png"]


def test_renamed_output_is_recognized_by_tag(run_cli, save_photo):
    run_cli("upscale", save_photo("in/a.png"), "-o", "in/poster.jpg")
    assert "poster.jpg: the output of an earlier run" in run_cli("upscale", "in", "-o", "out").out
    assert list_files("out") == ["a_x4.png"]


@pytest.mark.parametrize(("name", "size"), [("a_x4.png", (92, 68)), ("out/a.jpg_x2.bmp", (34, 46))])
def test_untagged_output_is_recognized_by_name_and_size(run_cli, save_photo, name, size):
    save_photo("in/a.jpg"), save_photo(f"in/{name}", *size)
    assert "the output of an earlier run" in run_cli("upscale", "in", "-o", "out").out
    assert list_files("out") == ["a_x4.png"]


def test_outputs_are_upscaled_again_on_request(run_cli, save_photo):
    run_cli("upscale", save_photo("a.png", 3, 2), "-o", "first/")
    assert "every image in first is the output of an earlier run" in run_cli("upscale", "first").err
    assert run_cli("upscale", "first", "-o", "second").exit_code == 0
    assert run_cli("upscale", "first/a_x4.png").exit_code == 0
    assert load_image("second/a_x4_x4.png").size == load_image("first/a_x4_x4.png").size == (48, 32)


def test_second_run_with_shell_glob_skips_earlier_outputs(run_cli, save_photo):
    save_photo("a.png")
    for _ in range(2):
        assert run_cli("upscale", *list_files(), "--skip-existing").exit_code == 0
        assert list_files() == ["a.png", "a_x4.png"]

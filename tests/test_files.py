import errno
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import sr_kernels as srk
from sr_kernels import files
from sr_kernels.files import remove_temporary_files, set_overwrite_enabled, write_atomically


def write_text(path, text):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


@pytest.fixture(params=["hard links", "no hard links"])
def _file_system(request, monkeypatch):
    def reject_link(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    if request.param == "no hard links":
        monkeypatch.setattr(Path, "hardlink_to", reject_link)


@pytest.mark.usefixtures("_file_system")
def test_only_one_concurrent_write_succeeds(tmp_path):
    barrier = threading.Barrier(8, timeout=20)

    def write_index(index):
        with set_overwrite_enabled(False), write_atomically(tmp_path / "a") as temporary_path:
            temporary_path.write_text(str(index))
            barrier.wait()

    with ThreadPoolExecutor(8) as pool:
        errors = [future.exception() for future in [pool.submit(write_index, index) for index in range(8)]]
    assert [type(error) for error in errors if error] == [FileExistsError] * 7
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": str(errors.index(None))}


@pytest.mark.usefixtures("_file_system")
def test_exclusive_write_keeps_dangling_link(tmp_path):
    (tmp_path / "a").symlink_to("missing")
    with set_overwrite_enabled(False), pytest.raises(FileExistsError, match="pass --overwrite"):
        write_text(tmp_path / "a", "new")
    assert [(path.name, path.is_symlink()) for path in tmp_path.iterdir()] == [("a", True)]


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_replaced_file_keeps_mode(tmp_path, mode):
    write_text(path := tmp_path / "a", "old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    with write_atomically(path) as temporary_path:
        assert temporary_path.stat().st_mode & 0o077 == 0
        temporary_path.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)
    assert path.stat().st_mtime == pytest.approx(time.time(), abs=60)


def test_new_file_has_default_mode(tmp_path):
    write_text(tmp_path / "a", "new")
    (tmp_path / "expected").touch()
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "expected").stat().st_mode


def test_save_model_keeps_mode(tmp_path):
    (path := tmp_path / "m.safetensors").touch(0o600)
    srk.save_model(srk.models.FECAN(scale=2, blocks=1), path)
    assert (srk.load_model(path).scale, path.stat().st_mode & 0o777) == (2, 0o600)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), SystemExit(143), OSError(errno.ENOSPC, "No space left")])
def test_failed_write_keeps_old_file(tmp_path, monkeypatch, error):
    def raise_error(_):
        raise error

    write_text(tmp_path / "a", "old")
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(error)):
        write_text(tmp_path / "a", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_write_removes_temporary_files_of_exited_processes(tmp_path):
    with write_atomically(tmp_path / "other" / "a") as temporary_path:
        running_name = temporary_path.name
    unused_pid = next(pid for pid in range(2**22, 2**23) if not psutil.pid_exists(pid))
    exited_name = running_name.replace(f"-{os.getpid()}.", f"-{unused_pid}.")
    other_host_name = exited_name.replace(files._get_host_id(), "0" * 8)
    old_name = ".0123456789abcdef.part"
    for name in (running_name, exited_name, other_host_name, old_name, ".download.part"):
        (tmp_path / name).touch()
    for name in (old_name, ".download.part"):
        os.utime(tmp_path / name, (0, 0))
    write_text(tmp_path / "a", "new")
    assert {path.name for path in tmp_path.glob(".*")} == {running_name, other_host_name, ".download.part"}
    remove_temporary_files(tmp_path)
    assert {path.name for path in tmp_path.glob(".*")} == {".download.part"}

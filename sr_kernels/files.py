"""Atomic file writes: a failure never leaves a partial file under the final name, or replaces one by accident."""

import hashlib
import os
import platform
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import psutil

_DEFAULT_MAX_NAME_BYTES = 255
_MAX_TEMPORARY_FILE_AGE_SECONDS = 24 * 3600
_TEMPORARY_NAME_PATTERN = re.compile(r"\.[0-9a-f]{16}(?:-(?P<host_id>[0-9a-f]{8})-(?P<pid>[0-9]{1,9}))?\.part")

_overwrite_enabled = ContextVar("overwrite_enabled", default=True)


def check_overwrite(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise _create_exists_error(path)


@contextmanager
def set_overwrite_enabled(enabled: bool) -> Iterator[None]:
    """Set whether `write_atomically` may replace a file, or raises FileExistsError, in this block and thread."""
    token = _overwrite_enabled.set(enabled)
    try:
        yield
    finally:
        _overwrite_enabled.reset(token)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block exits without an exception.

    A file that is replaced passes on its permissions. Temporary files of killed processes in the directory are removed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_orphaned_files_once(path.parent.absolute())
    temporary_path = path.with_name(f".{secrets.token_hex(8)}-{_get_host_id()}-{os.getpid()}.part")
    replaces_file = path.is_file()
    try:
        # The new contents of a private file must not be readable while they are written.
        temporary_path.touch(0o600 if replaces_file else 0o666, exist_ok=False)
        yield temporary_path
        with temporary_path.open("r+b") as file:  # without fsync, a power failure could leave `path` empty
            os.fsync(file.fileno())
        if _overwrite_enabled.get():
            _copy_permissions(path, temporary_path)
            temporary_path.replace(path)
        else:
            _rename_exclusively(temporary_path, path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):  # on a read-only file system, this would hide the original error
            temporary_path.unlink()


def remove_temporary_files(directory: Path) -> None:
    """Remove every temporary file of `write_atomically` in `directory`, to which no other process may be writing."""
    for path, _ in _find_temporary_files(directory):
        path.unlink()


def compute_name_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def build_output_path(directory: Path, stem: str, ending: str, key: str, append_hash: bool = False) -> Path:
    """Return `directory / (stem + ending)`, truncating `stem` if the name exceeds the file system's limit.

    `~` and a hash of `key` follow `stem` if it is truncated or `append_hash` is set, so that the name stays unique.
    """
    max_bytes = _get_max_name_bytes(directory)
    if append_hash or len(os.fsencode(stem + ending)) > max_bytes:
        ending = f"~{compute_name_hash(key)}{ending}"
        while stem and len(os.fsencode(stem + ending)) > max_bytes:
            stem = stem[:-1]
    return directory / (stem + ending)


def _get_max_name_bytes(directory: Path) -> int:
    if sys.platform != "win32":
        for ancestor in (directory, *directory.parents):
            with suppress(OSError):  # `directory` may not exist yet
                # FAT and exFAT report six bytes for each of their 255 characters.
                if 0 < (max_bytes := os.pathconf(ancestor, "PC_NAME_MAX")) < _DEFAULT_MAX_NAME_BYTES:
                    return max_bytes
                break
    return _DEFAULT_MAX_NAME_BYTES


def _create_exists_error(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} exists; pass --overwrite to replace it")


def _rename_exclusively(source: Path, target: Path) -> None:
    """Give `source` the name `target` unless that exists. Of several concurrent calls, only one succeeds."""
    with suppress(OSError):
        target.hardlink_to(source)
        return
    # FAT, exFAT and many network mounts have no hard links. An empty file reserves the name until the rename.
    try:
        target.touch(exist_ok=False)
    except FileExistsError:
        raise _create_exists_error(target) from None
    try:
        source.replace(target)
    except BaseException:
        if source.exists():
            target.unlink()
        raise


def _copy_permissions(source: Path, target: Path) -> None:
    """Copy the group, owner, mode and ACL of the file `source`, if it exists and as far as the process may."""
    if not source.is_file():
        return
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(target, -1, source.stat().st_gid)
            os.chown(target, source.stat().st_uid, -1)
    with suppress(OSError):
        shutil.copystat(source, target)
    with suppress(OSError):
        os.utime(target)  # copystat also copies the modification time


@cache
def _get_host_id() -> str:
    """Return an identifier of the host and the PID namespace, within which a PID identifies one process."""
    return compute_name_hash(platform.node() + os.path.realpath("/proc/self/ns/pid").rpartition(":")[2])


def _find_temporary_files(directory: Path) -> Iterator[tuple[Path, re.Match[str]]]:
    for path in directory.glob(".*.part"):
        if match := _TEMPORARY_NAME_PATTERN.fullmatch(path.name):
            yield path, match


@cache  # listing the directory for each of its files would take quadratic time
def _remove_orphaned_files_once(directory: Path) -> None:
    """Remove the temporary files whose process has exited. For another host's process, only the age can show that."""
    for path, match in _find_temporary_files(directory):
        has_exited = match["host_id"] == _get_host_id() and not psutil.pid_exists(int(match["pid"]))
        with suppress(OSError):
            if has_exited or time.time() - path.stat().st_mtime > _MAX_TEMPORARY_FILE_AGE_SECONDS:
                path.unlink()

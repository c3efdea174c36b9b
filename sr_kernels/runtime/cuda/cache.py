"""A disk cache of compiler output. An entry is the SHA-256 of its key and contents, followed by the contents."""

import hashlib
import os
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def get_cache_directory() -> Path:
    """Raises RuntimeError if the user has no home directory and no variable names another."""
    if directory := os.environ.get("SR_KERNELS_CACHE_DIR"):
        return Path(directory)
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or Path.home() / ".cache") / "sr_kernels"


def compute_key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def load_or_create(key: str, create: Callable[[], bytes]) -> bytes:
    """Return the entry `key`. If it is missing or corrupt, return `create()` and store that where possible."""
    with suppress(OSError, RuntimeError):
        entry = (get_cache_directory() / key).read_bytes()
        if entry[:_CHECKSUM_BYTES] == _compute_checksum(key, entry[_CHECKSUM_BYTES:]):
            return entry[_CHECKSUM_BYTES:]
    contents = create()
    with suppress(OSError, RuntimeError):
        _write_atomically(get_cache_directory() / key, _compute_checksum(key, contents) + contents)
    return contents


def _compute_checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _write_atomically(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary_path.write_bytes(contents)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)

"""Reading the files of `torch.save` without executing their content."""

import pickle
import re
import threading
import zipfile
from pathlib import Path
from typing import Any

import torch

# The allocated bytes per stored byte. Tied and 16-bit weights stay below it, and so does any compression of weights.
MAX_EXPANSION_RATIO = 128

_NUMPY_SCALAR_GLOBALS = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype")
_safe_globals_lock = threading.Lock()  # torch's list of allowed globals is process-wide


class _DiscardedValue:
    """Replaces NumPy's constructors, so that a scalar beside the weights is skipped and NumPy never parses it."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_pickle(path: Path) -> object:
    """Return the content of a file that holds only tensors, plain values and NumPy scalars. Tensors are on the CPU."""
    try:
        extracted_bytes = _count_extracted_bytes(path)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        raise ValueError("it is corrupt or truncated") from None
    check_expansion(extracted_bytes, path.stat().st_size)
    with path.open("rb") as file, _safe_globals_lock, torch.serialization.safe_globals(_get_numpy_replacements()):
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            if match := re.search(r"GLOBAL ([\w.]+)", str(error)):
                raise ValueError(f"it is truncated, or holds more than tensors and plain values: {match[1]}") from None
            raise ValueError(
                "it is truncated, is not a checkpoint, or holds more than tensors and plain values"
            ) from None
        except Exception:  # the exception type of torch.load depends on where the file is corrupt
            raise ValueError("it is corrupt, truncated or not a checkpoint") from None


def check_expansion(required_bytes: int, stored_bytes: int) -> None:
    if required_bytes > MAX_EXPANSION_RATIO * stored_bytes:
        raise ValueError(f"its tensors claim {required_bytes:,} bytes of memory, but it stores {stored_bytes:,} bytes")


def _count_extracted_bytes(path: Path) -> int:
    """Return the uncompressed size of a zip archive, or 0 for the format from before torch 1.6."""
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return 0
        with zipfile.ZipFile(file) as archive:
            return sum(entry.file_size for entry in archive.infolist())


def _get_numpy_replacements() -> list[Any]:
    """Return entries for `safe_globals`, except for the names that the application has allowed itself."""
    allowed_names = {
        entry[1] if isinstance(entry, tuple) else f"{entry.__module__}.{entry.__qualname__}"
        for entry in torch.serialization.get_safe_globals()
    }
    return [(_DiscardedValue, name) for name in _NUMPY_SCALAR_GLOBALS if name not in allowed_names]

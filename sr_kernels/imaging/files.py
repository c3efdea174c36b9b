"""Finding image files, and reading them for training and evaluation."""

import errno
import mimetypes
import os
import stat
import warnings
from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .formats import may_be_image
from .reading import open_image
from .resize import UInt8Image
from .samples import convert_to_uint8

_MEDIA_TYPE_BY_SUFFIX = mimetypes.MimeTypes().types_map[True]
_MAX_LISTED_ENTRIES = 10


class DirectoryScan(NamedTuple):
    """The entries of a directory tree. Only text files and hidden files that are not images are in no field."""

    image_paths: list[Path]  # sorted
    errors: dict[Path, OSError]  # the entries that cannot be read, and may be or contain an image
    skip_reasons: dict[Path, str]


def scan_directory(root: Path, recursive: bool = True) -> DirectoryScan:
    """Classify the entries under `root`. Symlinks are followed, and each directory is listed once."""
    scan, visited = DirectoryScan([], {}, {}), set[Path]()
    resolved_root, queue = root.resolve(), deque([root])
    while queue:
        directory = queue.popleft()
        if (resolved := directory.resolve()) in visited or resolved in resolved_root.parents:
            scan.skip_reasons[directory] = "a link to a directory that is already scanned, or to a parent"
            continue
        visited.add(resolved)
        try:
            paths = sorted(directory.iterdir())
        except OSError as error:
            scan.errors[directory] = type(error)(f"cannot list the directory: {error.strerror}")
            continue
        for path in paths:
            if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises PermissionError)
                _classify_file(path, scan)
            elif path.name.startswith("."):
                scan.skip_reasons[path] = "a hidden directory"
            elif recursive:
                # Links come last, so that a directory inside the tree is listed under its own name.
                (queue.append if path.is_symlink() else queue.appendleft)(path)
    scan.image_paths.sort()
    return scan


def _classify_file(path: Path, scan: DirectoryScan) -> None:
    is_hidden = path.name.startswith(".")
    if path.name.startswith("._"):  # macOS stores the attributes of a.png in ._a.png
        return
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a FIFO would block
            scan.skip_reasons[path] = "not a regular file"
        elif not may_be_image(path):
            if not is_hidden and not _has_text_suffix(path):
                scan.skip_reasons[path] = "not an image in a known format"
        elif is_hidden:
            scan.skip_reasons[path] = "a hidden file"
        else:
            scan.image_paths.append(path)
    except OSError as error:
        reason = "a dangling link" if error.errno == errno.ENOENT else f"cannot be read: {error.strerror}"
        if is_hidden or _has_text_suffix(path):
            scan.skip_reasons[path] = reason
        else:
            scan.errors[path] = type(error)(reason)


def _has_text_suffix(path: Path) -> bool:
    media_type = _MEDIA_TYPE_BY_SUFFIX.get(path.suffix.lower(), "")
    return media_type.startswith("text/") or media_type == "application/json"


def find_images(directory: Path, recursive: bool = True) -> list[Path]:
    """Return the sorted paths of the images in `directory`, with a warning that names the skipped entries.

    Raises FileNotFoundError if there are no images, and ValueError if an unreadable entry may be or contain one.
    """
    if not directory.is_dir():
        raise NotADirectoryError(f"{directory} is not a directory")
    scan = scan_directory(directory, recursive)
    if scan.errors:
        raise ValueError(f"cannot use {_join_entries({path: str(error) for path, error in scan.errors.items()})}")
    if scan.skip_reasons:
        warnings.warn(f"skipping {_join_entries(scan.skip_reasons)}", stacklevel=2)
    if not scan.image_paths:
        raise FileNotFoundError(f"there are no images in {directory}")
    return scan.image_paths


def _join_entries(reasons: dict[Path, str]) -> str:
    entries = [f"{path} ({reason})" for path, reason in sorted(reasons.items())]
    omitted_count = len(entries) - _MAX_LISTED_ENTRIES
    return ", ".join(entries[:_MAX_LISTED_ENTRIES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def read_rgb(path: Path) -> UInt8Image:
    """Read a single-frame 8-bit image as (H, W, 3), dropping any alpha channel."""
    try:
        with open_image(path) as reader:
            header = reader.header
            if not header.allows_8_bits or header.frame_count > 1:
                raise ValueError(
                    "training and evaluation require single-frame 8-bit images, "
                    f"but it has dtype={header.dtype} and frame_count={header.frame_count}"
                )
            pixels = np.atleast_3d(convert_to_uint8(reader.read().frames[0].pixels))
    except Exception as error:  # decoders raise many exception types
        raise ValueError(f"cannot use {path}: {error}") from error
    return np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]])

"""Finding the images of a dataset in its directory tree. docs/training.md lists the layouts."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..imaging.files import find_images
from .matching import check_no_lr_targets, match_pairs, merge_named_pairs
from .pair_names import get_role
from .pairs import PairPaths

# These match a whole word of a directory name: HR, train_hr, trainHR or HR_train.
_HR_PATTERN, _LR_PATTERN = (
    re.compile(rf"(?<![A-Z]){word}(?![A-Za-z])|(?<![A-Za-z])(?i:{word})(?![A-Za-z])") for word in ("HR", "LR")
)
# Unlike "small" or "input", these words never name a directory of targets.
_LOW_QUALITY_PATTERN = re.compile(r"(?<![A-Z])L[QR](?![A-Za-z])|(?i:(?<![a-z])(?:l[qr]|trainl)(?![a-z]))")
_EXCLUDED_PATTERN_BY_SPLIT = {
    "train": re.compile(r"(?i:(?<![a-z])(val|valid|validation|test)[hl]?)(?![a-z])"),
    "valid": re.compile(r"(?i:(?<![a-z])(train|training)[hl]?)(?![a-z])"),
}


def find_pairs(roots: Path | Sequence[Path], scale: int, split: str | None) -> list[PairPaths]:
    """Find the images under `roots` for `split`, "train" or "valid", or for every split if it is None."""
    roots = [roots] if isinstance(roots, Path) else roots
    images_by_root = {root: list(_walk_directory(root, root, scale, split, set())) for root in roots}
    images = merge_named_pairs([paths for root in roots for paths in images_by_root[root]], scale)
    root_by_path = {paths.hr_path: root for root in roots for paths in images_by_root[root]}
    images = [paths for paths in images if not (split and _is_other_split(paths, root_by_path[paths.hr_path], split))]
    used_paths = {path for paths in images for path in paths}
    for root in roots:
        if not any(paths.hr_path in used_paths for paths in images_by_root[root]):
            purpose = {"train": " to train on", "valid": " to validate on", None: ""}[split]
            raise FileNotFoundError(f"there are no images{purpose} in {root}")
    check_no_lr_targets(images, scale, "put pairs in directories named HR and LR, or move or rename one of the two")
    _check_lr_directories_are_paired(images, scale)
    return images


def is_paired_by_directory(paths: PairPaths) -> bool:
    """Return whether `paths` is a pair in adjacent directories that have the words HR and LR in their names."""
    if paths.lr_path is None:
        return False
    hr_path, lr_path = paths.hr_path.absolute(), paths.lr_path.absolute()
    parent = os.path.commonpath([hr_path.parent, lr_path.parent])
    hr_name, lr_name = ("".join(path.parent.relative_to(parent).parts[:1]) for path in (hr_path, lr_path))
    return bool(_HR_PATTERN.search(hr_name) and _LR_PATTERN.search(lr_name))


def _check_lr_directories_are_paired(images: Sequence[PairPaths], scale: int) -> None:
    """Raise ValueError if an LQ directory beside an HR one holds targets, as when no file names match."""
    targets = {hr_path.parent: hr_path for hr_path, lr_path in images if lr_path is None}
    directories = {directory: path for parent, path in targets.items() for directory in (parent, *parent.parents)}
    for lr_directory, path in directories.items():
        if not _LOW_QUALITY_PATTERN.search(lr_directory.name):
            continue
        for directory in directories:
            if directory.parent == lr_directory.parent and get_role([directory.name]) == "HR":
                raise ValueError(
                    f"{path} is in a directory of low-resolution images, but no file in {directory} matches its name "
                    f"and is {scale} times its size; give the files of each pair the same name"
                )


def _walk_directory(
    directory: Path, root: Path, scale: int, split: str | None, visited: set[Path]
) -> Iterator[PairPaths]:
    """Yield every image, and pair those in adjacent HR and LR directories that belong to `split`."""
    visited.add(directory.resolve())
    with suppress(FileNotFoundError):
        yield from match_pairs(find_images(directory, recursive=False), scale)
    children = sorted(path for path in directory.iterdir() if path.is_dir() and not path.name.startswith("."))
    hr_directories = [path for path in children if _HR_PATTERN.search(path.name)]
    lr_directories = [path for path in children if hr_directories and _LR_PATTERN.search(path.name)]
    for child in children:
        if child not in hr_directories:
            if child not in lr_directories and child.resolve() not in visited:
                yield from _walk_directory(child, root, scale, split, visited)
        elif split and _EXCLUDED_PATTERN_BY_SPLIT[split].search(str(child.relative_to(root))):
            with suppress(FileNotFoundError):  # these are listed so that their LR files do not become targets
                yield from match_pairs(find_images(child), scale)
        else:
            lr_directory = _select_lr_directory(child, lr_directories, scale)
            if lr_directories and lr_directory is None:
                message = f"{lr_directories[0]} does not match the name of {child}, so it is not paired with it"
                warnings.warn(message, stacklevel=2)
            yield from match_pairs(find_images(child), scale, lr_directory)


def _is_other_split(paths: PairPaths, root: Path, split: str) -> bool:
    """Only pairs and HR directories belong to a split, so a directory of photos may have any name."""
    names = list(paths.hr_path.parent.relative_to(root).parts)
    hr_depth = next((index + 1 for index, name in enumerate(names) if _HR_PATTERN.search(name)), 0)
    split_names = names[:hr_depth] if hr_depth or paths.lr_path is None else names
    return any(map(_EXCLUDED_PATTERN_BY_SPLIT[split].search, split_names))


def _select_lr_directory(hr_directory: Path, candidates: list[Path], scale: int) -> Path | None:
    prefix = _HR_PATTERN.sub("lr", hr_directory.name).lower()
    matches = [path for path in candidates if path.name.lower().startswith(prefix)]
    matches = [path for path in matches if "bicubic" in path.name.lower()] or matches
    matches = [path for path in matches if path.name.lower().endswith(f"x{scale}")] or matches
    if len(matches) > 1:
        raise ValueError(f"the LR directory of {hr_directory.name} is ambiguous: {matches[0]} or {matches[1]}")
    return next(matches[0].glob(f"[Xx]{scale}"), matches[0]) if matches else None

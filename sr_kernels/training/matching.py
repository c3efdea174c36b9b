"""Matching high-resolution (HR) files with low-resolution (LR) files, by their names and sizes."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path

from ..imaging.files import find_images
from ..imaging.reading import open_image
from .pair_names import get_image_key, get_role, has_scale
from .pairs import PairPaths


def match_pairs(hr_paths: Iterable[Path], scale: int, lr_directory: Path | None = None) -> list[PairPaths]:
    """Pair each HR path with the file in `lr_directory` whose name differs only by HR, LR and scale words."""
    if lr_directory is None:
        return [PairPaths(hr_path, None) for hr_path in hr_paths]
    lr_paths_by_key = _group_by_stem(find_images(lr_directory))
    pairs = []
    for hr_path in hr_paths:
        matches = lr_paths_by_key[get_image_key([hr_path.stem])]
        matches = [path for path in matches if path != hr_path] or matches
        stems = [hr_path.stem + suffix for suffix in ("", f"x{scale}", f"_x{scale}")]
        matches = [path for path in matches if path.stem in stems] or matches
        matches = [path for path in matches if path.parent.name == hr_path.parent.name] or matches  # mirrored trees
        if len(matches) > 1:
            matches = [path for path in matches if _has_size_ratio(hr_path, path, scale)] or matches
        if len(matches) != 1:
            raise ValueError(f"expected one x{scale} image for {hr_path.name} in {lr_directory}, found {len(matches)}")
        pairs.append(PairPaths(hr_path, matches[0]))
    return pairs


def merge_named_pairs(images: Sequence[PairPaths], scale: int) -> list[PairPaths]:
    """Pair the unpaired `images` whose paths differ only by HR, LR and scale words. The HR images keep their order."""
    unpaired_paths = list(dict.fromkeys(hr_path for hr_path, lr_path in images if lr_path is None))
    groups = defaultdict(list)
    for path in unpaired_paths:
        groups[get_image_key(path.absolute().with_suffix("").parts)].append(path)
    lr_path_by_hr_path: dict[Path, Path] = {}
    grouped_paths: set[Path] = set()  # includes the LR files of other scales, which are not targets either
    for group in groups.values():
        if len(group) > 1 and (pair := _select_pair(group, scale)):
            lr_path_by_hr_path[pair[0]] = pair[1]
            grouped_paths.update(group)
    paired_examples = {(path.parent, get_role([path.stem])): path for path in sorted(grouped_paths)}
    for path in unpaired_paths:
        if path not in grouped_paths and (example := paired_examples.get((path.parent, get_role([path.stem])))):
            raise ValueError(f"{path} has no x{scale} counterpart, but {example.name} in the same directory has one")
    return [
        PairPaths(hr_path, lr_path or lr_path_by_hr_path.get(hr_path))
        for hr_path, lr_path in images
        if hr_path in lr_path_by_hr_path or hr_path not in grouped_paths
    ]


def _select_pair(group: list[Path], scale: int) -> tuple[Path, Path] | None:
    """Return the HR and LR path among the files of one image key, or None if they are independent images."""
    common_length = len(Path(os.path.commonpath([path.absolute().parent for path in group])).parts)
    names = {path: path.absolute().with_suffix("").parts[common_length:] for path in group}
    roles = {path: get_role(names[path]) for path in group}
    lr_paths = [path for path in group if roles[path] == "LR" or (not roles[path] and has_scale(names[path]))]
    lr_paths = lr_paths or [path for path in group if not roles[path]]
    hr_paths = [path for path in group if path not in lr_paths]
    pairs = [pair for pair in product(hr_paths, lr_paths) if _has_size_ratio(*pair, scale)]
    if len(pairs) > 1:
        first, second = (f"{hr_path} with {lr_path}" for hr_path, lr_path in pairs[:2])
        raise ValueError(f"the x{scale} pair is ambiguous: {first}, or {second}")
    if not pairs and {"HR", "LR"} <= set(roles.values()):
        hr_size, lr_size = ("x".join(map(str, _read_size(paths[0]))) for paths in (hr_paths, lr_paths))
        raise ValueError(
            f"{hr_paths[0]} ({hr_size}) and {lr_paths[0]} ({lr_size}) are named as a pair, "
            f"but their sizes are not in the ratio of scale={scale}"
        )
    return pairs[0] if pairs else None


def check_no_lr_targets(images: Sequence[PairPaths], scale: int, hint: str) -> None:
    """Raise ValueError, ending in `hint`, if an unpaired image has the name of a target `scale` times its size.

    They may be a pair, a photo and its thumbnail, or an input and its upscaled output, so no reading is safe.
    """
    unpaired_paths = {hr_path for hr_path, lr_path in images if lr_path is None}
    for group in _group_by_stem(paths.hr_path for paths in images).values():
        if len(group) == 1 or unpaired_paths.isdisjoint(group):
            continue
        sizes = {path: _read_size(path) for path in group}
        unpaired_by_size = {size: path for path, size in sizes.items() if path in unpaired_paths}
        for path, size in sizes.items():
            for lr_size in _iter_lr_sizes(size, scale):
                if lr_size in unpaired_by_size:
                    raise ValueError(
                        f"{path} is {scale} times the size of {unpaired_by_size[lr_size]} and has a matching name, "
                        f"so they cannot both be targets; {hint}"
                    )


def _group_by_stem(paths: Iterable[Path]) -> defaultdict[tuple[str, ...], list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[get_image_key([path.stem])].append(path)
    return groups


def _has_size_ratio(hr_path: Path, lr_path: Path, scale: int) -> bool:
    return _read_size(lr_path) in _iter_lr_sizes(_read_size(hr_path), scale)


def _iter_lr_sizes(hr_size: tuple[int, int], scale: int) -> Iterator[tuple[int, int]]:
    """Yield `hr_size` divided by `scale`, rounded either way, and transposed too, as an EXIF orientation may do."""
    for width, height in product(*({length // scale, math.ceil(length / scale)} for length in hr_size)):
        if (width, height) != hr_size:
            yield from ((width, height), (height, width))


def _read_size(path: Path) -> tuple[int, int]:
    try:
        with open_image(path) as reader:
            return reader.header.size
    except Exception as error:  # decoders raise many exception types
        raise ValueError(f"cannot use {path}: {error}") from error

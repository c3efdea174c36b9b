"""Finding and reading pairs of a low- and a high-resolution image."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..imaging.files import find_images, read_rgb
from ..imaging.resize import Bytes, make_pair

# As a word of a folder's name: HR, train_hr, trainHR or HR_train.
_HR, _LR = (re.compile(rf"(?<![A-Z]){word}(?![A-Za-z])|(?<![A-Za-z])(?i:{word})(?![A-Za-z])") for word in ("HR", "LR"))
_OTHER_SPLIT = {
    "train": re.compile(r"(?i:(?<![a-z])(val|valid|validation|test))(?![a-z])"),
    "valid": re.compile(r"(?i:(?<![a-z])(train|training))(?![a-z])"),
}


class Source(NamedTuple):
    high: Path
    low: Path | None  # None where the high-resolution image is to be shrunk


@dataclass(frozen=True)
class Pair:
    path: Path
    low: Bytes
    high: Bytes


def match(paths: Iterable[Path], scale: int, low_folder: Path | None = None) -> list[Source]:
    """Each image's file in `low_folder` is named as it is, or as in `babyx4.png` or `baby_x4.png`."""
    if low_folder is None:
        return [Source(path, None) for path in paths]
    by_stem = defaultdict(list)
    for low in find_images(low_folder):
        by_stem[low.stem].append(low)
    sources = []
    for path in paths:
        matches = [low for ending in ("", f"x{scale}", f"_x{scale}") for low in by_stem[path.stem + ending]]
        matches = [low for low in matches if low.parent.name == path.parent.name] or matches  # in mirrored trees
        if len(matches) != 1:
            raise ValueError(f"{low_folder} must hold one x{scale} image for {path.name}, but holds {len(matches)}")
        sources.append(Source(path, matches[0]))
    return sources


def find_sources(root: Path, scale: int, split: str) -> list[Source]:
    """The photos and pairs under a folder for `split`, "train" or "valid". docs/training.md gives the layouts."""
    seen = set()

    def walk(folder: Path) -> Iterator[Source]:
        seen.add(folder.resolve())
        with suppress(FileNotFoundError):
            yield from match(find_images(folder, subfolders=False), scale)
        children = sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))
        highs = [path for path in children if _HR.search(path.name)]
        lows = [path for path in children if highs and _LR.search(path.name)]
        for child in children:
            if child in highs:
                if not _OTHER_SPLIT[split].search(str(child.relative_to(root))):
                    yield from match(find_images(child), scale, _low_folder(child, lows, scale))
            elif child not in lows and child.resolve() not in seen:
                yield from walk(child)

    if sources := list(walk(root)):
        return sources
    raise FileNotFoundError(f"there are no images to {'train' if split == 'train' else 'validate'} on in {root}")


def _low_folder(high: Path, candidates: list[Path], scale: int) -> Path | None:
    lows = [path for path in candidates if path.name.lower().startswith(_HR.sub("lr", high.name).lower())]
    lows = [path for path in lows if "bicubic" in path.name.lower()] or lows
    lows = [path for path in lows if path.name.lower().endswith(f"x{scale}")] or lows
    if len(lows) > 1:
        raise ValueError(f"both {lows[0]} and {lows[1]} could hold the low-resolution images for {high.name}")
    return next(lows[0].glob(f"[Xx]{scale}"), lows[0]) if lows else None


def read_pair(source: Source, scale: int) -> Pair:
    high = read_rgb(source.high)
    height, width = high.shape[0] // scale, high.shape[1] // scale
    if not height or not width:
        raise ValueError(f"{source.high} is too small to shrink by {scale}")
    if source.low is None:
        return Pair(source.high, *make_pair(high, scale))
    low = read_rgb(source.low)
    if low.shape[:2] != (height, width):
        raise ValueError(f"{source.low} is {low.shape[1]}x{low.shape[0]}, but x{scale} needs {width}x{height}")
    return Pair(source.high, low, high[: height * scale, : width * scale])

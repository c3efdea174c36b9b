"""The names of `upscale`'s outputs, and recognizing the outputs of an earlier run."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..files import build_output_path, compute_name_hash
from ..imaging.decoded import ImageHeader
from ..imaging.provenance import is_upscale_result
from ..imaging.reading import open_image
from ..imaging.writing import get_default_suffix

_OUTPUT_STEM_PATTERN = re.compile(r"(?P<name>.*?)(?P<hash>~[0-9a-f]{8})?_x(?P<scale>[2-9])", re.DOTALL)
_FULL_NAME_LEVEL, _HASHED_LEVEL = 1, 2


class SourceImage(NamedTuple):
    path: Path
    output_root: Path
    relative_path: Path  # mirrored under `output_root`
    input_directory: Path | None  # the scanned directory that contains it, or None if it was given as a file


def choose_targets(sources: Sequence[SourceImage], scale: int, suffix: str | None) -> dict[Path, Path]:
    """Map each source path to `a_x4.png`, or where that collides to `a.jpg_x4.png`, or else to `a.jpg~HASH_x4.png`.

    Targets still collide if sources have the same `output_root` and `relative_path`. With `suffix=None`, each
    image's header selects the suffix.
    """
    suffixes = {source: suffix or _choose_suffix(source.path) for source in sources}
    input_keys = {normalize_path(source.path) for source in sources}

    def build_target(source: SourceImage, level: int) -> Path:
        path = source.output_root / source.relative_path
        stem, ending = path.name if level >= _FULL_NAME_LEVEL else path.stem, f"_x{scale}{suffixes[source]}"
        return build_output_path(path.parent, stem, ending, source.relative_path.as_posix(), level == _HASHED_LEVEL)

    targets = {source: build_target(source, 0) for source in sources}
    for level in (_FULL_NAME_LEVEL, _HASHED_LEVEL):
        keys = {source: normalize_path(target) for source, target in targets.items()}
        stem_counts = Counter(key.with_suffix("") for key in keys.values())
        for source, key in keys.items():
            if stem_counts[key.with_suffix("")] > 1 or key in input_keys:
                targets[source] = build_target(source, level)
    return {source.path: target for source, target in targets.items()}


def find_earlier_results(sources: Sequence[SourceImage]) -> set[Path]:
    """Return the paths among `sources` that an earlier run wrote, and that the user does not ask to upscale again.

    A file in a scanned directory is a result if it has the software tag. Older releases and formats without metadata
    write no tag, so it also is one if it has both the name and the size of the output for another source.
    A file that was given explicitly needs the tag, and its source must be an input too.
    """
    paths_by_name = defaultdict(list)
    for source in sources:
        for name in {source.path.name, source.path.stem, f"~{compute_name_hash(source.relative_path.as_posix())}"}:
            paths_by_name[name].append(source.path)

    @cache
    def read_sizes(name: str) -> set[tuple[int, ...]]:
        # Sorted, because the EXIF orientation may swap width and height.
        return {tuple(sorted(header.size)) for header in map(_read_header, paths_by_name[name]) if header}

    def is_earlier_result(source: SourceImage) -> bool:
        match = _OUTPUT_STEM_PATTERN.fullmatch(source.path.stem)
        candidates = (match["hash"], match["name"] + (match["hash"] or "")) if match else ()
        names = [name for name in candidates if name in paths_by_name]
        if source.input_directory is None:
            return bool(names) and is_upscale_result(source.path)
        if is_upscale_result(source.path):
            return True
        if not (match and names and (header := _read_header(source.path))):
            return False
        original_size = tuple(side / int(match["scale"]) for side in sorted(header.size))
        return any(original_size in read_sizes(name) for name in names)

    results = {source.path for source in sources if is_earlier_result(source)}
    # A directory of nothing but results, with an output directory outside it, is the input of a second pass.
    excluded_directories = {source.input_directory for source in sources if source.path not in results}
    return results - {
        source.path
        for source in sources
        if source.input_directory is not None
        and source.input_directory not in excluded_directories
        and not source.output_root.resolve().is_relative_to(source.input_directory.resolve())
    }


def normalize_path(path: Path) -> Path:
    """Return a key that is equal for paths that a case- or normalization-insensitive file system treats as one."""
    return Path(unicodedata.normalize("NFC", os.path.realpath(path)).casefold())


def _choose_suffix(path: Path) -> str:
    return get_default_suffix(header) if (header := _read_header(path)) else ".png"


def _read_header(path: Path) -> ImageHeader | None:
    try:
        with open_image(path) as reader:
            return reader.header
    except Exception:  # the error is reported when the image is decoded
        return None

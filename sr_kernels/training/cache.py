"""A disk cache of decoded pairs, so that a patch costs a few reads and memory use is independent of dataset size."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from ..files import write_atomically
from ..imaging.resize import imresize, make_pair
from .pairs import ImagePair, PairPaths, read_pair


class CachedPair(NamedTuple):
    """The file at `cache_path` contains the uint8 HWC pixels of the LR image, followed by those of the HR image."""

    cache_path: Path
    hr_path: Path
    lr_height: int
    lr_width: int
    scale: int

    def load_pair(self) -> ImagePair:
        """Memory-map the file. It is unmapped when the returned arrays are freed."""
        values, height, width = np.asarray(np.memmap(self.cache_path, np.uint8, "r")), self.lr_height, self.lr_width
        lr_values, hr_values = np.split(values, [3 * height * width])
        hr_image = hr_values.reshape(height * self.scale, width * self.scale, 3)
        return ImagePair(self.hr_path, lr_values.reshape(height, width, 3), hr_image)


def cache_decoded_pairs(
    pair_paths: Sequence[PairPaths],
    directory: Path,
    scale: int,
    downscale_factors: Sequence[float] = (),
    quiet: bool = False,
) -> list[list[CachedPair]]:
    """Return each pair followed by its downscaled variants. Pairs that are already in `directory` are not decoded."""
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        results = pool.map(lambda paths: _cache_pair(paths, directory, scale, downscale_factors), pair_paths)
        return list(tqdm(results, "decoding", len(pair_paths), unit="image", disable=quiet or None, leave=False))


def _cache_pair(paths: PairPaths, directory: Path, scale: int, downscale_factors: Sequence[float]) -> list[CachedPair]:
    files = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path]
    key = hashlib.sha256(ascii((files, scale, downscale_factors)).encode()).hexdigest()[:32]
    index_path = directory / f"{key}.npy"  # the variants' sizes; written last, so it marks the entry as complete
    if not index_path.exists():
        original, sizes = read_pair(paths, scale), []
        for index, factor in enumerate((None, *downscale_factors)):
            lr_image, hr_image = original.lr_image, original.hr_image
            if factor:
                height, width = (max(scale, round(length * factor)) for length in hr_image.shape[:2])
                lr_image, hr_image = make_pair(imresize(hr_image, height, width), scale)
            with write_atomically(directory / f"{key}.{index}") as temporary_path, temporary_path.open("wb") as file:
                file.writelines([lr_image.tobytes(), hr_image.tobytes()])
            sizes.append(lr_image.shape[:2])
        with write_atomically(index_path) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, sizes)
    return [
        CachedPair(directory / f"{key}.{index}", paths.hr_path, height, width, scale)
        for index, (height, width) in enumerate(np.load(index_path).tolist())
    ]

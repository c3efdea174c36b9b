"""Two ways to run a network's stages with equal results: on whole images, or one strip of rows at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..runtime import dispatch
from .hfem import HFEM

STRIP_PIXELS = 2**18  # the minimum, and the size on a CPU
GPU_MEMORY_FRACTION = 1 / 8  # of the total memory, for one strip
WINOGRAD_TILE_SIZE = 4  # the CPU's convolutions round alike in strips that begin on a tile boundary


def get_strip_pixel_count(device: torch.device, bytes_per_pixel: int) -> int:
    """Return how many pixels a strip on `device` may have. Large strips keep a GPU busy, and save launches."""
    if device.type != "cuda":
        return STRIP_PIXELS
    budget_bytes = int(GPU_MEMORY_FRACTION * torch.cuda.get_device_properties(device).total_memory)
    return max(STRIP_PIXELS, budget_bytes // bytes_per_pixel)


def get_strip_height(width: int, halo: int, pixel_count: int | None = None) -> int:
    """Return the rows in about `pixel_count` pixels, but enough that the halos add at most a quarter to the work."""
    tile_rows = -(-(pixel_count or STRIP_PIXELS) // (WINOGRAD_TILE_SIZE * width))
    return max(tile_rows * WINOGRAD_TILE_SIZE, 8 * halo)


def _iter_row_ranges(x: Tensor, halo: int, pixel_count: int | None) -> Iterator[tuple[slice, int, int]]:
    """Yield each strip's rows including the halo, and the number of halo rows at its top and at its bottom."""
    height, strip_height = x.shape[2], get_strip_height(x.shape[3], halo, pixel_count)
    for top in range(0, height, strip_height):
        halo_top, halo_bottom = min(halo, top), min(halo, max(0, height - top - strip_height))
        yield slice(top - halo_top, top + strip_height + halo_bottom), halo_top, halo_bottom


class DeferredStage(NamedTuple):
    """A stage that has not run yet, in which no input affects an output more than `halo` rows away."""

    function: Callable[..., Tensor]
    halo: int
    inputs: tuple[Tensor, ...]
    scale: int = 1

    def run(self) -> Tensor:
        return self.function(*self.inputs)

    def iter_strips(self, pixel_count: int | None = None) -> Iterator[Tensor]:
        for rows, halo_top, halo_bottom in _iter_row_ranges(self.inputs[0], self.halo, pixel_count):
            y = self.function(*(x[:, :, rows] for x in self.inputs))
            yield y[:, :, halo_top * self.scale : y.shape[2] - halo_bottom * self.scale]


def enumerate_strips(strips: Iterable[Tensor]) -> Iterator[tuple[slice, Tensor]]:
    """Yield each strip's rows in the whole image, and the strip."""
    top = 0
    for strip in strips:
        yield slice(top, top := top + strip.shape[2]), strip


def gather_strips(strips: Iterable[Tensor], height: int) -> Tensor:
    """Like `torch.cat`, but only one of `strips` is alive at a time."""
    image = None
    for rows, strip in enumerate_strips(strips):
        if image is None:
            image = strip.new_empty((*strip.shape[:2], height, strip.shape[3]))
        image[:, :, rows] = strip
    assert image is not None
    return image


class FullImageExecutor:
    def run_local_stage(self, function: Callable[[Tensor], Tensor], halo: int, x: Tensor) -> Tensor:
        return function(x)

    def run_block(self, block: nn.Module, x: Tensor) -> Tensor:
        return block(x)


class StripExecutor(FullImageExecutor):
    """Only the input and the output of a stage are whole images."""

    def __init__(self, pixel_count: int) -> None:
        self._pixel_count = pixel_count

    def run_local_stage(self, function: Callable[[Tensor], Tensor], halo: int, x: Tensor) -> Tensor:
        return gather_strips(DeferredStage(function, halo, (x,)).iter_strips(self._pixel_count), x.shape[2])

    def run_block(self, block: nn.Module, x: Tensor) -> Tensor:
        assert isinstance(block, HFEM)
        ranges = _iter_row_ranges(x, 0, self._pixel_count)
        statistics = torch.cat([block.compute_row_statistics(x[:, :, rows]) for rows, _, _ in ranges], dim=1)
        ranges = _iter_row_ranges(x, block.halo, self._pixel_count)
        strips = (block.forward_strip(x[:, :, rows], statistics, (top, bottom)) for rows, top, bottom in ranges)
        return gather_strips(strips, x.shape[2])


def select_executor(x: Tensor, pixel_count: int) -> FullImageExecutor:
    """The CPU kernels iterate over their own strips, so splitting the image for them would only add copies."""
    return FullImageExecutor() if dispatch.select_backend(x) == "cpu" else StripExecutor(pixel_count)

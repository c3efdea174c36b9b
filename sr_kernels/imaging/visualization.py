"""Captioned image grids and heat maps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

_PADDING, _CAPTION_HEIGHT = 8, 22


def make_image_grid(panels: Sequence[tuple[str, Image.Image]], column_count: int) -> Image.Image:
    """Arrange (caption, image) `panels` of equal size in a grid."""
    width, height = panels[0][1].width + _PADDING, panels[0][1].height + _CAPTION_HEIGHT + _PADDING
    column_count = min(column_count, len(panels))
    row_count = -(-len(panels) // column_count)
    grid = Image.new("RGB", (column_count * width + _PADDING, row_count * height + _PADDING), "white")
    for index, (caption, panel) in enumerate(panels):
        left, top = _PADDING + index % column_count * width, _PADDING + index // column_count * height
        ImageDraw.Draw(grid).text((left, top), caption, "black", font_size=15)
        grid.paste(panel, (left, top + _CAPTION_HEIGHT))
    return grid


def make_heat_map(
    values: NDArray[np.floating], low_color: str, high_color: str, mid_color: str | None = None
) -> Image.Image:
    """Map the 0.1% to 99.9% quantiles of `values` to the color range, so that outliers do not compress it."""
    min_value, max_value = np.quantile(values, [0.001, 0.999])
    normalized = np.clip((values - min_value) / (max_value - min_value or 1), 0, 1)
    return ImageOps.colorize(
        Image.fromarray(np.round(255 * normalized).astype(np.uint8)), low_color, high_color, mid_color
    )

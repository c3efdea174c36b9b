"""`sr-kernels explain`."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from tqdm import tqdm

from ..explanation import Window, compute_attribution, compute_diffusion_index, compute_feature_maps
from ..files import build_output_path, check_overwrite, set_overwrite_enabled
from ..imaging.files import read_rgb
from ..imaging.formats import get_image_suffixes
from ..imaging.visualization import make_heat_map, make_image_grid
from ..imaging.writing import write_image
from ..inference import upscale
from .messages import print_message
from .options import choose_device, open_model


def run(arguments: Namespace) -> int:
    source = arguments.image
    output_directory = arguments.output or source.parent
    if output_directory.suffix.lower() in get_image_suffixes() and not output_directory.is_dir():
        raise ValueError(f"explain writes two images, so -o must be a directory, but {output_directory} names a file")
    attribution_path, features_path = (
        build_output_path(output_directory, source.stem, f"_{name}.png", source.name)
        for name in ("attribution", "features")
    )
    for path in (attribution_path, features_path):
        check_overwrite(path, arguments.overwrite)
    device = choose_device(arguments.device)
    model = open_model(arguments.model, arguments.scale).to(device).requires_grad_(False)
    pixels = read_rgb(source)
    height, width, _ = pixels.shape
    x, y = arguments.at or (width // 2, height // 2)
    if x >= width or y >= height:
        raise ValueError(f"--at {x},{y} is outside {source}, which is {width}x{height}")
    left, top = _get_span_start(x, arguments.context, width), _get_span_start(y, arguments.context, height)
    crop = pixels[top : top + arguments.context, left : left + arguments.context]
    crop_height, crop_width, _ = crop.shape
    size = min(arguments.window, crop_height, crop_width)
    window = Window(_get_span_start(x - left, size, crop_width), _get_span_start(y - top, size, crop_height), size)

    image = torch.tensor(crop, device=device).permute(2, 0, 1) / 255
    progress = partial(tqdm, unit="step", disable=None, leave=False)
    try:
        attribution = compute_attribution(model, image, window, progress=progress).sum(0).abs().cpu()
        feature_maps, upscaled = compute_feature_maps(model, image), upscale(crop, model)
    except FloatingPointError as error:
        raise FloatingPointError(f"{source}: {error}") from None
    diffusion_index = compute_diffusion_index(attribution)

    zoom = model.scale * -(-256 // (model.scale * crop_width))

    def write_grid(panels: list[tuple[str, Image.Image]], column_count: int, path: Path, draw_window: bool) -> None:
        zoomed_size = crop_width * zoom, crop_height * zoom
        panels = [(caption, panel.resize(zoomed_size, Image.Resampling.NEAREST)) for caption, panel in panels]
        if draw_window:
            corners = [zoom * n for n in (window.left, window.top, window.left + size, window.top + size)]
            for _, panel in panels:
                ImageDraw.Draw(panel).rectangle(corners, outline="blue")
        with set_overwrite_enabled(arguments.overwrite):
            write_image(make_image_grid(panels, column_count), path)

    input_image, heat_map = Image.fromarray(crop), make_heat_map(attribution.numpy(), "white", "darkred", "red")
    attribution_panels = [
        ("input", input_image),
        ("upscaled", Image.fromarray(upscaled)),
        (f"attribution, DI {diffusion_index:.2f}", heat_map),
        ("attribution over the input", Image.blend(input_image, heat_map, 0.6)),
    ]
    write_grid(attribution_panels, 4, attribution_path, draw_window=True)
    feature_panels = [
        (name, make_heat_map(feature_map.cpu().numpy(), "navy", "yellow", "teal")) for name, feature_map in feature_maps
    ]
    write_grid([("input", input_image), *feature_panels], 6, features_path, draw_window=False)
    print_message(f"diffusion index {diffusion_index:.2f}; wrote {attribution_path} and {features_path}")
    return 0


def _get_span_start(center: int, length: int, limit: int) -> int:
    """Return the start of a span of `length` around `center`, shifted to lie inside [0, limit)."""
    return max(0, min(center - length // 2, limit - length))

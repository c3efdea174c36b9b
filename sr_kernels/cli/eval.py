"""`sr-kernels eval`."""

import json
import math
from argparse import Namespace
from pathlib import Path

from tqdm import tqdm

from ..imaging.files import find_images
from ..imaging.resize import UInt8Image, upsample_bicubic
from ..inference import upscale
from ..training.layouts import find_pairs
from ..training.matching import check_no_lr_targets, match_pairs, merge_named_pairs
from ..training.pairs import PairPaths, read_pair
from ..training.scoring import evaluate_upscaler
from .messages import print_message
from .options import choose_device, open_model
from .parser import DEFAULT_SCALE


def run(arguments: Namespace) -> int:
    if arguments.lr and len(arguments.directories) > 1:
        raise ValueError("--lr requires exactly one HR_DIR")
    device = choose_device(arguments.device)
    model = None if arguments.model == "bicubic" else open_model(arguments.model, arguments.scale).to(device)
    scale = model.scale if model else arguments.scale or DEFAULT_SCALE
    pairs_by_directory = {path: _find_eval_pairs(path, scale, arguments.lr) for path in arguments.directories}
    all_pairs = [paths for pair_paths in pairs_by_directory.values() for paths in pair_paths]
    check_no_lr_targets(all_pairs, scale, "keep low-resolution inputs in their own directory, and pass it as --lr")

    def upscale_image(lr_image: UInt8Image) -> UInt8Image:
        return upscale(lr_image, model) if model else upsample_bicubic(lr_image, scale)

    rows = []
    for directory, pair_paths in pairs_by_directory.items():
        progress = tqdm(pair_paths, unit="image", disable=None, leave=False)
        metrics = evaluate_upscaler(upscale_image, (read_pair(paths, scale) for paths in progress), scale)
        rows.append(
            {
                "folder": str(directory),
                "model": arguments.model,
                "scale": scale,
                "psnr": metrics.psnr if math.isfinite(metrics.psnr) else None,  # JSON has no infinity
                "ssim": metrics.ssim,
                "images": metrics.image_count,
            }
        )
        if not arguments.json:
            summary = f"{metrics.image_count} images, PSNR {metrics.psnr:.2f} dB, SSIM {metrics.ssim:.4f}"
            print_message(f"{directory}: x{scale}, {summary}")
    if arguments.json:
        print(json.dumps(rows, indent=2))
    return 0


def _find_eval_pairs(directory: Path, scale: int, lr_directory: Path | None) -> list[PairPaths]:
    """Return the images in `directory`. If it has none, and its subdirectories have only pairs, return those."""
    try:
        paths = find_images(directory, recursive=False)
    except FileNotFoundError:
        pairs = [] if lr_directory else find_pairs(directory, scale, None)
        if pairs and all(pair.lr_path for pair in pairs):
            return pairs
        raise
    pairs = merge_named_pairs(match_pairs(paths, scale), scale)
    return match_pairs([pair.hr_path for pair in pairs], scale, lr_directory) if lr_directory else pairs

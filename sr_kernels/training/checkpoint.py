"""The file format of `checkpoint.pt`. docs/training.md describes it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ..files import write_atomically
from .migration import FORMAT_VERSION, FormatVersionError, migrate_checkpoint
from .recipe import Recipe


def save_checkpoint(path: Path, recipe: Recipe, input_hashes: dict[str, str], trainer_state: dict[str, Any]) -> None:
    checkpoint = {"format_version": FORMAT_VERSION, "recipe": asdict(recipe), "inputs": input_hashes}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(checkpoint | {"trainer": trainer_state}, file)


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint of any supported format version, and return it in the current format."""
    try:
        return migrate_checkpoint(torch.load(path, map_location="cpu", weights_only=True))
    except FormatVersionError as error:
        raise ValueError(f"{path}: {error}") from None
    except Exception:  # the exception type of torch.load depends on where the file is corrupt
        raise ValueError(f"{path} is corrupt, or is not an sr_kernels checkpoint") from None

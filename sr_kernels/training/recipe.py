"""Recipes: TOML files that contain every setting of a training run."""

import math
import tomllib
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, get_origin

import torch

from ..models import Network, create_model
from ..models.registry import ZOO, list_models
from .migration import migrate_recipe

_POSITIVE_KEYS = ("steps", "batch_size", "patch_size", "learning_rate", "validation_interval")
_FRACTION_KEYS = ("adam_beta2", "ema_decay", "color_blend_probability", "synthetic_pattern_probability")
_CHOICES_BY_KEY = {
    "model": list_models(),
    "initialization": ["pytorch", "he", "high-pass"],
    "gpu_precision": ["float32", "bfloat16", "float16"],
}


@dataclass(frozen=True)
class Recipe:
    """docs/training.md explains each key."""

    model: str
    scale: int
    steps: int
    batch_size: int
    patch_size: int
    learning_rate: float
    muon_learning_rate: float = 0.0
    final_learning_rate: float = 1e-7
    warmup_steps: int = 0
    fft_loss_weight: float = 0.05
    zero_init_upsample: bool = False
    validation_interval: int = 5000
    seed: int = 0
    adam_beta2: float = 0.99
    lr_halving_interval: int = 0
    initialization: str = "pytorch"
    ema_decay: float = 0.0
    gpu_precision: str = "float32"
    downscale_factors: list[float] = field(default_factory=list)
    color_blend_probability: float = 0.0
    synthetic_pattern_probability: float = 0.0
    max_grad_norm: float = 0.0
    muon_include_3x3: bool = False
    muon_weight_decay: float = 0.0
    reduced_lr_layers: list[str] = field(default_factory=list)
    architecture: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key in fields(self):
            _validate_value(key.name, getattr(self, key.name), get_origin(key.type) or key.type)
        if not all(type(factor) is float and 0 < factor < 1 for factor in self.downscale_factors):
            raise ValueError(f"downscale_factors must all be between 0 and 1, but are {self.downscale_factors}")
        for name, value in self.architecture.items():
            if type(value) not in (bool, int, str) or (type(value) is int and value < 0):
                raise ValueError(f"architecture.{name} cannot be {value!r}")
        try:
            with torch.device("meta"):
                names = {part for name, _ in self.build_model().named_parameters() for part in name.split(".")}
        except TypeError as error:
            raise ValueError(f"the architecture table is invalid for {self.model}: {error}") from None
        for layer in self.reduced_lr_layers:
            if type(layer) is not str or layer not in names:
                raise ValueError(f"reduced_lr_layers names {layer!r}, but {self.model} has no such layer")

    def build_model(self) -> Network:
        return create_model(self.model, self.scale, False, **self.architecture)


def _validate_value(name: str, value: Any, expected_type: Any) -> None:
    if type(value) is not expected_type and (type(value), expected_type) != (int, float):
        raise ValueError(f"{name} must be of type {expected_type.__name__}, not {value!r}")
    if name in _POSITIVE_KEYS and not value > 0:
        raise ValueError(f"{name} must be greater than 0, but is {value}")
    if expected_type in (int, float) and not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, but is {value}")
    if name in _FRACTION_KEYS and not value < 1:
        raise ValueError(f"{name} must be less than 1, but is {value}")
    if name in _CHOICES_BY_KEY and value not in _CHOICES_BY_KEY[name]:
        raise ValueError(f"{name} must be one of {', '.join(_CHOICES_BY_KEY[name])}, but is {value!r}")


def list_zoo_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted((ZOO / "recipes").glob("*.toml"))}


def load_recipe(name_or_path: str) -> Recipe:
    """Read a recipe of any supported format version from a file, or from the zoo by name."""
    zoo_recipes = list_zoo_recipes()
    path = zoo_recipes.get(name_or_path, Path(name_or_path))
    if not path.is_file():
        raise FileNotFoundError(f"{name_or_path} is neither a file nor a recipe in the zoo ({', '.join(zoo_recipes)})")
    try:
        settings = migrate_recipe(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        keys = [key.name for key in fields(Recipe)]
        if unknown := [key for key in settings if key not in keys]:
            raise ValueError(f"unknown key {unknown[0]!r}; the keys are {', '.join(keys)}")
        if missing := [
            f.name for f in fields(Recipe) if f.default is f.default_factory is MISSING and f.name not in settings
        ]:
            raise ValueError(f"missing {', '.join(missing)}")
        return Recipe(**settings)
    except ValueError as error:
        raise ValueError(f"recipe {path}: {error}") from None

"""The published configurations by name, and the weights that ship for them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import sr_kernels_zoo

from .checkpoints import load_model
from .eimdn import EIMDN
from .fecan import FECAN
from .imdn import IMDN
from .network import SCALES, Network, Option

ZOO = Path(sr_kernels_zoo.__file__).parent

_CONFIGURATIONS: dict[str, Callable[..., Network]] = {
    "fecan-tiny": partial(FECAN, channels=42, blocks=5, groups=3),
    "fecan-light": partial(FECAN, channels=54, blocks=24, groups=3),
    "fecan": partial(FECAN, channels=96, blocks=36, groups=6),
    "eimdn-s": partial(EIMDN, middle_blocks=3, deep_blocks=3),
    "eimdn-l": partial(EIMDN, middle_blocks=6, deep_blocks=6),
    "imdn": IMDN,
}


def list_models() -> list[str]:
    """Return the names that `create_model` takes."""
    return list(_CONFIGURATIONS)


def list_pretrained() -> list[str]:
    """Return the models and scales whose weights ship with the package, as in "fecan-tiny x4"."""
    return [
        f"{name} x{scale}" for name in _CONFIGURATIONS for scale in SCALES if _get_weights_path(name, scale).exists()
    ]


def create_model(name: str, scale: int = 4, pretrained: bool = False, **arguments: Option | int) -> Network:
    """Build a model by name, with random weights or with those that ship in the package.

    Further arguments go to its constructor: other sizes, or ablations.
    """
    if name not in _CONFIGURATIONS:
        raise ValueError(f"unknown model {name!r}; choose from {', '.join(list_models())}")
    if not pretrained:
        return _CONFIGURATIONS[name](scale, **arguments)
    if arguments:
        raise ValueError(f"the shipped weights are for {name} as it is, without {', '.join(arguments)}")
    if not _get_weights_path(name, scale).exists():
        raise ValueError(f"no weights ship for {name} x{scale}; there are weights for {', '.join(list_pretrained())}")
    return load_model(_get_weights_path(name, scale))


def _get_weights_path(name: str, scale: int) -> Path:
    return ZOO / "weights" / f"{name}-x{scale}.safetensors"

"""Resolving the `--device` and `--model` options, which several commands have."""

from pathlib import Path

import torch

from ..models import Network, create_model, list_models, load_model
from .parser import DEFAULT_SCALE


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # the type depends on the torch build
        raise ValueError(f"cannot use device {name!r}: {str(error).splitlines()[0]}") from None
    return torch.device(name)


def open_model(name_or_file: str, scale: int | None, pretrained: bool = True) -> Network:
    if name_or_file in list_models():
        return create_model(name_or_file, scale or DEFAULT_SCALE, pretrained).eval()
    if not Path(name_or_file).is_file():
        raise FileNotFoundError(f"{name_or_file} is neither a file nor a model ({', '.join(list_models())})")
    model = load_model(name_or_file)
    if scale not in (None, model.scale):
        raise ValueError(f"{name_or_file} was trained for x{model.scale}, but --scale is {scale}")
    return model.eval()

"""Fused kernels for the FECAN, EIMDN and IMDN super-resolution networks, as drop-in PyTorch models, layers and ops."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import imaging, models, nn, ops
    from .inference import upscale, upscale_files
    from .interop.spandrel import register_spandrel
    from .models import create_model, list_models, load_model, save_model
    from .runtime.dispatch import use_backend

__version__ = "0.1.0"
__all__ = [
    "create_model",
    "imaging",
    "list_models",
    "load_model",
    "models",
    "nn",
    "ops",
    "register_spandrel",
    "save_model",
    "upscale",
    "upscale_files",
    "use_backend",
]

_SUBPACKAGES = {"imaging", "models", "nn", "ops"}
_MODULE_BY_NAME = {
    "use_backend": "runtime.dispatch",
    "upscale": "inference",
    "upscale_files": "inference",
    "register_spandrel": "interop.spandrel",
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `sr-kernels --help` does not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _SUBPACKAGES:
        return import_module(f".{name}", __name__)
    return getattr(import_module(f".{_MODULE_BY_NAME.get(name, 'models')}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

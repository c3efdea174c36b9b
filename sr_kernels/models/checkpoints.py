"""Saving and loading weights. docs/api.md describes the format."""

import os
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ..files import write_atomically
from ..runtime.fusion_guard import get_layer_settings
from .eimdn import EIMDN
from .fecan import FECAN
from .imdn import IMDN
from .network import Network
from .pickles import check_expansion, read_pickle
from .state_dicts import find_state_dict, normalize_state_dict

FORMAT_VERSION = 1

ARCHITECTURES = (EIMDN, IMDN, FECAN)


def save_model(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write a model's weights as a safetensors file, replacing any file at `path` in one step."""
    state = {key: tensor.contiguous() for key, tensor in normalize_state_dict(model.state_dict()).items()}
    try:
        meta_model = _validate_state_dict(state)
        if _get_settings(model) != _get_settings(meta_model):
            raise ValueError("a layer's settings were changed, and the file holds only weights")
    except ValueError as error:
        raise ValueError(f"load_model could not open this model again: {error}") from None
    metadata = {"architecture": type(meta_model).__name__, "format_version": str(FORMAT_VERSION)}
    with write_atomically(Path(path)) as temporary:
        temporary.write_bytes(safetensors.torch.save(state, metadata))


def load_model(path: str | os.PathLike[str]) -> Network:
    """Open a safetensors or .pth file as a float32 model on the CPU, in eval mode. Its keys give the architecture."""
    try:
        state = find_state_dict(_read_checkpoint(Path(path)))
        return _create_model(state, Path(path).stat().st_size)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


def load_from_state_dict(stored: Mapping[str, object]) -> Network:
    """Like `load_model`, from a state dict or a checkpoint that contains one."""
    state = find_state_dict(stored)
    storages = [tensor.untyped_storage() for tensor in state.values() if tensor.layout == torch.strided]
    return _create_model(state, sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values()))


def _create_model(state: Mapping[str, Tensor], stored_bytes: int) -> Network:
    for key, tensor in state.items():
        if tensor.is_meta or tensor.layout != torch.strided or tensor.is_nested:
            raise ValueError(f"{key!r} must be a dense tensor with data, but is {tensor.layout} on {tensor.device}")
    check_expansion(sum(tensor.numel() for tensor in state.values()) * torch.float32.itemsize, stored_bytes)
    model = _validate_state_dict(state)
    dtypes = {key: torch.float32 if t.is_floating_point() else t.dtype for key, t in model.state_dict().items()}
    for key, _ in model.named_parameters():
        if not state[key].is_floating_point():
            raise ValueError(f"{key!r} must have a floating-point dtype, but has {state[key].dtype}")
    copies = {key: t.to(dtypes[key], memory_format=torch.contiguous_format, copy=True) for key, t in state.items()}
    model.load_state_dict(copies, assign=True)
    return model.eval()


def _read_checkpoint(path: Path) -> object:
    with path.open("rb") as file:
        header = file.read(9)
    if header[8:9] == b"{":  # a header's length, then its JSON
        return _read_safetensors(path)
    return read_pickle(path)


def _read_safetensors(path: Path) -> Mapping[str, Tensor]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            version = (file.metadata() or {}).get("format_version", str(FORMAT_VERSION))
            if version != str(FORMAT_VERSION):
                raise ValueError(f"it has format version {version!r}; upgrade sr_kernels, which reads {FORMAT_VERSION}")
            return {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is corrupt or truncated ({error})") from None


def _get_settings(model: nn.Module) -> list[dict[str, object]]:
    """Return the settings of the layers that have any, such as a padding mode, which no key reveals."""
    return [settings for layer in model.modules() if (settings := get_layer_settings(layer))]


def _validate_state_dict(state: Mapping[str, Tensor]) -> Network:
    """Return the meta model with exactly the keys and shapes of `state`, or raise ValueError. No RNG state changes."""
    architecture = next((architecture for architecture in ARCHITECTURES if architecture.DETECTION_KEY in state), None)
    if architecture is None:
        raise ValueError(f"the weights are not those of FECAN, EIMDN or IMDN: there is no {FECAN.DETECTION_KEY!r}")
    try:
        model = architecture.create_meta_model(state)
    except KeyError as error:
        raise ValueError(f"the weights are not {architecture.__name__}'s: there is no {error}") from None
    except (TypeError, ZeroDivisionError):
        raise ValueError(f"the weights are not {architecture.__name__}'s: their shapes are inconsistent") from None
    expected = model.state_dict()
    mismatches = {
        "missing": [key for key in expected if key not in state],
        "unexpected": [key for key in state if key not in expected],
        "wrongly shaped": [key for key in expected if key in state and state[key].shape != expected[key].shape],
    }
    for mismatch, keys in mismatches.items():
        if keys:
            raise ValueError(
                f"the weights do not fit {architecture.__name__}: {len(keys)} {mismatch}, such as {keys[0]!r}"
            )
    return model

"""Whether one fused op may replace a module's layers."""

import copy
from itertools import repeat
from operator import is_
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from . import dispatch, torch_private
from .torch_private import CHILDREN_KEY, FORWARD_METHOD_NAMES, HOOK_KEYS, PARAMETERS_KEY, REPLICA_KEY

_NO_HOOKS: dict[str, Any] = {key: {} for key in HOOK_KEYS}


class _LayerRecord(NamedTuple):
    parent_index: int  # 0 is the owner, and the recorded layers count from 1
    name: str
    layer_type: type[nn.Module]
    expected_attributes: dict[str, Any]  # entries of the layer's __dict__
    child_count: int
    parameter_names: tuple[str, ...]


class _Snapshot:
    """Layers that matched their records. It detects any later change to them with a few loops that run in C.

    It refers to the dictionaries that hold the parameters, so a replaced parameter is neither missed nor kept alive.
    """

    def __init__(self, owner: nn.Module, layers: list[nn.Module], records: list[_LayerRecord]) -> None:
        states = list(map(vars, layers))
        self._owner_children = vars(owner)[CHILDREN_KEY]
        self._layers, self._types = layers, list(map(type, layers))
        self._hooks = [state[key] for state in states for key in HOOK_KEYS]
        self._dictionaries = [self._owner_children, *states, *filter(None, (state[CHILDREN_KEY] for state in states))]
        self._versions = torch_private.get_dict_versions(self._dictionaries)
        pairs = list(zip(states, records, strict=True))
        self._parameter_tables = [state[PARAMETERS_KEY] for state, record in pairs for _ in record.parameter_names]
        self._parameter_names = [name for record in records for name in record.parameter_names]

    def get_parameters(self, owner: nn.Module) -> list[Tensor] | None:
        """Return the current parameters in the order of the records, or None if the snapshot is stale."""
        if (
            vars(owner)[CHILDREN_KEY] is not self._owner_children
            or torch_private.get_dict_versions(self._dictionaries) != self._versions
            or any(self._hooks)
            or list(map(type, self._layers)) != self._types
        ):
            return None
        parameters: list[Any] = list(map(dict.get, self._parameter_tables, self._parameter_names))
        return None if any(map(is_, parameters, repeat(None))) else parameters


class FusionGuard:
    """A record of a module's layers as they were constructed.

    A fused op reads parameters and never calls the layers that own them. That is correct only while each layer has
    the same class and settings, and is neither hooked nor patched. The records hold no layer or parameter, so they
    are valid for copies of the module. A snapshot of the last match saves repeating the comparison on every call.
    """

    def __init__(self, owner: nn.Module, only: tuple[str, ...] = ()) -> None:
        """Record all layers inside `owner`, or just the children named in `only`."""
        self._records: list[_LayerRecord] = []
        self._layer_paths: list[str] = []
        self._state_dict_keys: list[str] = []
        self._snapshot: _Snapshot | None = None
        indices = {"": 0}
        for path, layer in owner.named_modules():
            if not path or (only and path not in only):
                continue
            parent_path, _, name = path.rpartition(".")
            attributes = get_layer_settings(layer) | _NO_HOOKS
            child_count, parameter_names = len(vars(layer)[CHILDREN_KEY]), tuple(vars(layer)[PARAMETERS_KEY])
            self._records.append(
                _LayerRecord(indices[parent_path], name, type(layer), attributes, child_count, parameter_names)
            )
            self._layer_paths.append(path)
            self._state_dict_keys += [f"{path}.{parameter_name}" for parameter_name in parameter_names]
            indices[path] = len(self._records)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_snapshot": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy.copy(self)  # the records never change

    def get_fusible_weights(self, owner: nn.Module, x: Tensor) -> dict[str, Tensor] | None:
        """Return `get_weights(owner)` if a kernel backend will run on `x`, else None.

        Raise RuntimeError if the caller has requested a kernel backend, and `owner` must run layer by layer.
        """
        if dispatch.select_backend(x) == "reference":
            return None
        weights = self.get_weights(owner)
        if weights is None and dispatch.get_requested_backend() in dispatch.KERNEL_BACKENDS:
            dispatch.warn_or_raise_on_fallback(
                f"{type(owner).__name__} cannot be fused: {self._describe_mismatch(owner)}"
            )
        return weights

    def get_weights(self, owner: nn.Module) -> dict[str, Tensor] | None:
        """Return the layers' parameters by state-dict key, or None if a layer differs from its record or is hooked."""
        if torch_private.has_global_module_override():
            return None
        # torch.compile traces the comparison, and turns it into its own guards. DataParallel creates replicas for one
        # call, and they share this guard, so a snapshot would only keep their tensors alive.
        if torch.compiler.is_compiling() or REPLICA_KEY in vars(owner):
            _, parameters = self._match_records(owner)
        else:
            snapshot = self._snapshot
            parameters = (snapshot and snapshot.get_parameters(owner)) or self._update_snapshot(owner)
        return None if parameters is None else dict(zip(self._state_dict_keys, parameters, strict=True))

    def _describe_mismatch(self, owner: nn.Module) -> str:
        if torch_private.has_global_module_override():
            return "a hook is registered for all modules, or nn.Conv2d is patched"
        matching_layers, _ = self._match_records(owner)
        return f"its layer {self._layer_paths[len(matching_layers)]!r} is hooked, replaced or reconfigured"

    def _update_snapshot(self, owner: nn.Module) -> list[Tensor] | None:
        self._snapshot = None
        layers, parameters = self._match_records(owner)
        if parameters is not None:
            snapshot = _Snapshot(owner, layers, self._records)
            if self._match_records(owner)[0] == layers:  # another thread may have changed a layer before the snapshot
                self._snapshot = snapshot
        return parameters

    def _match_records(self, owner: nn.Module) -> tuple[list[nn.Module], list[Tensor] | None]:
        """Return the layers and their parameters, or the layers before the first mismatch and None."""
        layers: list[nn.Module] = []
        children, parameters = [getattr(owner, CHILDREN_KEY)], []
        for parent_index, name, layer_type, expected_attributes, child_count, parameter_names in self._records:
            layer = children[parent_index].get(name)
            if layer is None or type(layer) is not layer_type:
                return layers, None
            state = layer.__dict__
            if (
                tuple(map(state.get, expected_attributes)) != tuple(expected_attributes.values())
                or len(state[CHILDREN_KEY]) != child_count
                or any(method_name in state for method_name in FORWARD_METHOD_NAMES)
            ):
                return layers, None
            for parameter_name in parameter_names:
                parameter = state[PARAMETERS_KEY].get(parameter_name)
                if parameter is None and REPLICA_KEY in state:
                    parameter = state.get(parameter_name)
                if parameter is None:
                    return layers, None
                parameters.append(parameter)
            layers.append(layer)
            children.append(state[CHILDREN_KEY])
        return layers, parameters


def get_layer_settings(layer: nn.Module) -> dict[str, Any]:
    """Return what a layer declares in `__constants__`, as those of torch.nn do: sizes, padding, epsilon and so on."""
    return {key: getattr(layer, key) for key in getattr(layer, "__constants__", ())}


def is_hooked_or_patched(module: nn.Module) -> bool:
    """Return True if `module` itself has a hook, or a forward method that its class does not have."""
    return any(map(vars(module).get, (*HOOK_KEYS, *FORWARD_METHOD_NAMES)))

"""Locating a network's state dict in a checkpoint that any training framework wrote."""

import re
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from torch import Tensor

from .imdn import remap_checkpoint_key

_CONTAINER_KEYS = ("params_ema", "params", "state_dict", "model")  # in order of priority
_WRAPPER_NAMES = {"module", "_orig_mod"}  # of DataParallel and AveragedModel, and of torch.compile
_UPDATE_COUNT_KEY = "n_averaged"  # of AveragedModel
_TOOL_BUFFER_NAMES = {
    _UPDATE_COUNT_KEY,
    *("total_ops", "total_params"),  # thop
    *("input_shape", "output_shape", "parameter_quantity", "inference_memory"),  # torchstat
    *("MAdd", "Flops", "Memory", "duration"),  # torchstat
}
# The first and last layers of every architecture, also under the names that IMDN's authors use.
_MARKER_KEY = re.compile(r"(.*)(?:head|upsample|fea_conv|upsampler\.0)(?:\.module|\._orig_mod)*\.(?:weight|bias)")
_MIN_MARKER_COUNT = 3  # of 4: a classifier with a `head` is no candidate, and a state dict that lacks one key is
_AVERAGE_WORD = re.compile(r"(?<![a-z])(?<!no_)(?<!non_)(?:ema|swa|avg|averaged?|shadow)(?:model|net)?(?![a-z])")
_OPTIMIZER_MOMENT_NAME = re.compile(r"(?:exp|grad|square)_avg")

_TensorMapping = tuple[tuple[object, ...], dict[str, Tensor]]  # the keys that lead to a mapping, and its tensors


class _Candidate(NamedTuple):
    path: tuple[object, ...]  # the keys that lead to the mapping
    prefix: str
    tensors: dict[str, Tensor]  # the whole mapping
    nested_prefixes: tuple[str, ...]  # of other candidates, if they start with `prefix`

    def get_priority(self) -> tuple[int, int]:
        """Rank averaged weights highest. Words are counted, so that `ema.ema_model` outranks `ema.online_model`."""
        is_averaged_model = self.prefix.removesuffix("module.") + _UPDATE_COUNT_KEY in self.tensors
        container = self.path[0] if self.path else None
        index = _CONTAINER_KEYS.index(container) if container in _CONTAINER_KEYS else len(_CONTAINER_KEYS)
        return max(_count_average_words((*self.path, self.prefix)), is_averaged_model), -index

    def format_location(self) -> str:
        return _format_location((*self.path, f"{self.prefix}*"))

    def extract_tensors(self) -> dict[str, Tensor]:
        return {
            key.removeprefix(self.prefix): tensor
            for key, tensor in self.tensors.items()
            if key.startswith(self.prefix) and not key.startswith(self.nested_prefixes)
        }


def find_state_dict(checkpoint: object) -> dict[str, Tensor]:
    """Return the normalized state dict of highest priority, at any depth and under any key prefix."""
    mappings = _drop_swapped_weights(list(_iter_tensor_mappings(checkpoint)))
    if all(key.isdigit() for _, tensors in mappings for key in tensors):  # at most sequences of tensors
        raise ValueError("it holds no state dict")
    candidates = [candidate for path, tensors in mappings for candidate in _iter_candidates(path, tensors)]
    if not candidates:
        first_key = max((list(tensors) for _, tensors in mappings), key=len)[0]
        raise ValueError(f"the weights are not those of FECAN, EIMDN or IMDN: their first key is {first_key!r}")
    max_priority = max(candidate.get_priority() for candidate in candidates)
    selected = [candidate for candidate in candidates if candidate.get_priority() == max_priority]
    if len(selected) > 1:
        locations = " and ".join(candidate.format_location() for candidate in selected)
        raise ValueError(f"it holds state dicts of equal priority, {locations}; save one of them to a separate file")
    state = normalize_state_dict(selected[0].extract_tensors())
    if not max_priority[0] and (average_path := _find_unnamed_average(mappings, state)):
        warnings.warn(
            f"using the weights at {selected[0].format_location()}, and not the averaged ones such as "
            f"{_format_location(average_path)}, which lack the network's keys; "
            "copy them into the model with the library that saved them, and call save_model",
            stacklevel=3,
        )
    return state


def normalize_state_dict(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `state` under the networks' own keys, without the buffers that other tools register."""
    normalized = {}
    for stored_key, tensor in state.items():
        *parents, name = stored_key.split(".")
        if name not in _TOOL_BUFFER_NAMES:
            key = remap_checkpoint_key(".".join([*(part for part in parents if part not in _WRAPPER_NAMES), name]))
            if key in normalized:
                raise ValueError(f"{stored_key!r} is a second tensor for the key {key!r}")
            normalized[key] = tensor
    return normalized


def _format_location(path: tuple[object, ...]) -> str:
    return "checkpoint" + "".join(f"[{key!r}]" for key in path)


def _count_average_words(path: tuple[object, ...]) -> int:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", ".".join(map(str, path))).lower()
    return len(_AVERAGE_WORD.findall(_OPTIMIZER_MOMENT_NAME.sub("", name)))


def _drop_swapped_weights(mappings: list[_TensorMapping]) -> list[_TensorMapping]:
    """MMEngine's EMAHook saves the average as `state_dict`, and the raw weights as `ema_state_dict`, with `steps`."""
    tensors_by_path = dict(mappings)
    if ("state_dict",) in tensors_by_path and "steps" in tensors_by_path.get(("ema_state_dict",), ()):
        return [(path, tensors) for path, tensors in mappings if path != ("ema_state_dict",)]
    return mappings


def _find_unnamed_average(mappings: list[_TensorMapping], state: dict[str, Tensor]) -> tuple[object, ...] | None:
    """Return the path of one averaged tensor, if such tensors have most of the shapes of `state`.

    torch_ema stores a list, and LitEma removes the dots from each key. Frozen parameters are in neither.
    """
    shapes = Counter(tensor.shape for tensor in state.values() if not tensor.is_nested)
    averaged_shapes = {
        (*path, key): tensor.shape
        for path, tensors in mappings
        for key, tensor in tensors.items()
        if not tensor.is_nested and tensor.shape in shapes and _count_average_words((*path, key))
    }
    match_count = (shapes & Counter(averaged_shapes.values())).total()
    return next(iter(averaged_shapes)) if 2 * match_count > len(state) else None


def _iter_tensor_mappings(checkpoint: object) -> Iterator[_TensorMapping]:
    """Yield the path and the tensors of each mapping or sequence that has any. A pickle may have reference cycles."""
    pending: deque[tuple[tuple[object, ...], object]] = deque([((), checkpoint)])
    visited_ids = set()
    while pending:
        path, node = pending.popleft()
        if isinstance(node, Mapping):
            items = list(node.items())
        else:
            items = list(enumerate(node)) if isinstance(node, list | tuple) else []
        if tensors := {str(key): value for key, value in items if isinstance(value, Tensor)}:
            yield path, tensors
        if id(node) not in visited_ids:
            visited_ids.add(id(node))
            pending += (((*path, key), value) for key, value in items if isinstance(value, Mapping | list | tuple))


def _iter_candidates(path: tuple[object, ...], tensors: dict[str, Tensor]) -> Iterator[_Candidate]:
    marker_counts = Counter(match[1] for key in tensors if (match := _MARKER_KEY.fullmatch(key)))
    prefixes = [prefix for prefix, count in marker_counts.items() if count >= _MIN_MARKER_COUNT]
    for prefix in prefixes:
        nested_prefixes = tuple(other for other in prefixes if other != prefix and other.startswith(prefix))
        yield _Candidate(path, prefix, tensors, nested_prefixes)

"""A plan is the list of launches of one call, with each address given relative to one of the call's tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import torch

from .sources import WORD_BYTES, Definitions, Kernel, create_kernel

MAX_ARGUMENT_BYTES = 4096
MAX_SHARED_BYTES = 99 * 1024  # per block, on sm_86, sm_89 and sm_120
MAX_GRID = (2**31 - 1, 65535, 65535)
WORKSPACE_ALIGNMENT = 256

# A call's tensors have the slots from 0, in order.
WORKSPACE_SLOT = -1
OUTPUT_SLOT = -2


class Pointer(NamedTuple):
    """`byte_count` bytes that start `offset` bytes after the address of the tensor in `slot`."""

    slot: int
    offset: int
    byte_count: int

    def slice(self, offset: int, byte_count: int) -> "Pointer":
        if offset < 0 or byte_count < 0 or offset + byte_count > self.byte_count:
            raise ValueError(f"offset={offset} and byte_count={byte_count} exceed a pointer to {self.byte_count} bytes")
        return Pointer(self.slot, self.offset + offset, byte_count)


class TensorSpec(NamedTuple):
    """What a plan may depend on of a tensor. `pointer` spans from its first element to its last."""

    pointer: Pointer
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: torch.dtype
    alignment: int  # of the address, in bytes, up to 16


class Launch(NamedTuple):
    kernel: Kernel
    grid: tuple[int, ...]
    thread_count: int
    shared_bytes: int
    field_names: tuple[str, ...]  # sorted by name
    words: tuple[int | Pointer, ...]  # the leaves of `Arguments`, in memory order


class Plan(NamedTuple):
    launches: tuple[Launch, ...]
    allocations: tuple[Pointer, ...]
    workspace_bytes: int


# Returns a kernel's EXPORT values, with those of `generate_field_exports(field_names)`.
ExportReader = Callable[[Kernel, tuple[str, ...]], Mapping[str, int]]


class PlanBuilder:
    """Collects allocations and launches. `red_zone_bytes` of the workspace stay unused around each allocation."""

    def __init__(self, read_exports: ExportReader, red_zone_bytes: int = 0) -> None:
        self._read_exports = read_exports
        self._red_zone_bytes = red_zone_bytes
        self._workspace_bytes = red_zone_bytes
        self._allocations: list[Pointer] = []
        self._launches: list[Launch] = []

    def allocate(self, byte_count: int) -> Pointer:
        """Reserve uninitialized, 256-byte aligned memory for the duration of the call."""
        if byte_count < 0:
            raise ValueError(f"expected byte_count >= 0, got {byte_count}")
        offset = self._workspace_bytes + -self._workspace_bytes % WORKSPACE_ALIGNMENT
        self._workspace_bytes = offset + byte_count + self._red_zone_bytes
        self._allocations.append(Pointer(WORKSPACE_SLOT, offset, byte_count))
        return self._allocations[-1]

    def get_constants(self, name: str, definitions: Definitions, field_names: Iterable[str] = ()) -> Mapping[str, int]:
        """Return the kernel's EXPORT values. Passing the `field_names` of its launch saves one compilation."""
        return self._read_exports(create_kernel(name, definitions), tuple(sorted(field_names)))

    def launch(
        self, name: str, definitions: Definitions, grid: Sequence[int], arguments: Mapping[str, int | Pointer]
    ) -> None:
        """Append a launch. `arguments` has each leaf of `Arguments` by its C++ designator; 0 is the null pointer."""
        grid = (*grid, *[1] * (3 - len(grid)))
        if len(grid) != 3 or not all(0 <= size <= limit for size, limit in zip(grid, MAX_GRID, strict=True)):
            raise ValueError(f"{name}: expected a grid of at most {MAX_GRID}, got {grid}")
        kernel, field_names = create_kernel(name, definitions), tuple(sorted(arguments))
        exports = self._read_exports(kernel, field_names)
        for export, limit in (("shared_bytes", MAX_SHARED_BYTES), ("arguments_bytes", MAX_ARGUMENT_BYTES)):
            if exports[export] > limit:
                raise ValueError(f"{name}: expected {export} <= {limit}, got {exports[export]}")
        words = _order_arguments(name, exports, [(field_name, arguments[field_name]) for field_name in field_names])
        if prod(grid):
            thread_count, shared_bytes = exports["thread_count"], exports["shared_bytes"]
            self._launches.append(Launch(kernel, grid, thread_count, shared_bytes, field_names, words))

    def get_plan(self) -> Plan:
        return Plan(tuple(self._launches), tuple(self._allocations), self._workspace_bytes)


def _order_arguments(
    kernel_name: str, exports: Mapping[str, int], fields: Sequence[tuple[str, int | Pointer]]
) -> tuple[int | Pointer, ...]:
    """Return the values of `fields` in memory order. Raise unless they cover `Arguments` once, with matching types."""
    values_by_offset: dict[int, int | Pointer] = {}
    for index, (name, value) in enumerate(fields):
        offset, is_pointer = exports[f"field_offset_{index}"], exports[f"field_is_pointer_{index}"]
        if offset in values_by_offset or not 0 <= offset < exports["arguments_bytes"]:
            raise ValueError(f"{kernel_name}: {name} at offset {offset} is outside Arguments or overlaps another field")
        if not (isinstance(value, Pointer) or value == 0 if is_pointer else isinstance(value, int)):
            raise TypeError(
                f"{kernel_name}: expected {'a Pointer' if is_pointer else 'an int'} for {name}, got {value}"
            )
        values_by_offset[offset] = value
    offsets = range(0, exports["arguments_bytes"], WORD_BYTES)
    if missing := [offset for offset in offsets if offset not in values_by_offset]:
        raise ValueError(f"{kernel_name}: no argument names the fields of Arguments at byte offsets {missing}")
    return tuple(values_by_offset[offset] for offset in offsets)


# Called as build_plan(builder, tensors, options, out).
PlanFunction = Callable[[PlanBuilder, Mapping[str, TensorSpec], Any, TensorSpec], None]

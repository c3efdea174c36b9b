"""The `Arguments` structs of all of a plan's launches, in one array that a gather and an add fill."""

import struct
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from torch import Tensor

from .plan import Plan, Pointer
from .sources import WORD_BYTES


class ArgumentBuffer:
    """`struct_addresses[i]` is the host address of launch i's `Arguments`, which each `fill` overwrites."""

    def __init__(self, plan: Plan, tensor_count: int) -> None:
        # Entries of the address table: the tensors, a zero for integer fields, the output and the workspace.
        entry_count, zero_slot = tensor_count + 3, tensor_count
        self._table_format = struct.Struct(f"{entry_count}Q")
        self._table_bytes = bytearray(self._table_format.size)
        self._table = np.frombuffer(self._table_bytes, np.int64)

        words = [word for launch in plan.launches for word in launch.words]
        slots = [word.slot % entry_count if isinstance(word, Pointer) else zero_slot for word in words]
        self._slots = np.array(slots, np.intp)
        self._offsets = np.array([word.offset if isinstance(word, Pointer) else word for word in words], np.int64)
        self._words = np.empty_like(self._offsets)
        struct_sizes = [len(launch.words) * WORD_BYTES for launch in plan.launches]
        self.struct_addresses = list(accumulate(struct_sizes, initial=self._words.ctypes.data))[:-1]

    def fill(self, tensors: Sequence[Tensor], out: Tensor, workspace: Tensor) -> None:
        addresses = map(Tensor.data_ptr, tensors)
        self._table_format.pack_into(self._table_bytes, 0, *addresses, 0, out.data_ptr(), workspace.data_ptr())
        np.add(self._table[self._slots], self._offsets, out=self._words)

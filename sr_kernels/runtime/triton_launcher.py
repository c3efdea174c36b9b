"""Compiles and launches Triton kernels. This is the only module that uses Triton's private APIs.

On a small image, a kernel takes less GPU time than Triton's JIT dispatch takes in Python. So kernels are compiled
here from an explicit signature and launched with raw addresses. The tests use the same signature to compile for other
targets without a GPU.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import attrgetter, itemgetter, or_
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.compiler import ASTSource

from . import torch_private
from .gpu import INTERPRETED, allows_tf32

_ALIGNMENT = 16
_POINTER_TYPES = {torch.float32: "*fp32", torch.float16: "*fp16", torch.bfloat16: "*bf16"}
_get_dtype, _get_address = attrgetter("dtype"), Tensor.data_ptr


class LaunchContext(NamedTuple):
    """The state that all launches of one op share."""

    device_index: int
    stream: int
    precision: str  # tl.dot's input_precision for float32 on NVIDIA; TritonKernel.compile replaces it on other targets


def create_context(x: Tensor) -> LaunchContext:
    device_index = x.get_device()
    stream = torch_private.get_current_raw_stream(device_index) if x.is_cuda else 0
    return LaunchContext(device_index, stream, "tf32" if allows_tf32(x) else "tf32x3")


def align_tensor(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.data_ptr() % _ALIGNMENT else tensor


def _count_spills_on_device(compiled: Any) -> int:
    compiled[1, 1, 1]  # loads the binary without launching it
    return compiled.n_spills


def _bind_launcher(compiled: Any) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """Load `compiled`. Return its launcher and the arguments that go between the stream and the kernel's own.

    `compiled[grid](...)` makes the same call, but also builds a closure, launch metadata and two hook calls each time.
    """
    launcher = compiled.run  # sets compiled.function
    return launcher, (compiled.function, compiled.packed_metadata, None, None, None)


class Specialization(NamedTuple):
    """Everything that selects one compiled variant of a kernel."""

    dtypes: tuple[torch.dtype, ...]
    aligned_sizes: tuple[bool, ...]
    constants: tuple[Any, ...]
    num_warps: int


class TritonKernel:
    """Decorates a kernel whose parameters are tensors (tl.tensor), then sizes (tl.int32), then tl.constexpr values.

    A size whose name ends in `pixel_count` is specialized on divisibility by 16, which vector loads need. No other
    size is specialized, so a kernel has at most three variants for any number of image sizes.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.name = function.__name__
        self.tensor_names, self._size_names, self._constant_names = (
            [name for name, annotation in function.__annotations__.items() if annotation is kind]
            for kind in (tl.tensor, tl.int32, tl.constexpr)
        )
        self.scalar_names = self._size_names + self._constant_names
        self._names = self.tensor_names + self.scalar_names
        if tuple(self._names) != function.__code__.co_varnames[: function.__code__.co_argcount]:
            raise TypeError(f"{self.name}: expected parameters of type tl.tensor, then tl.int32, then tl.constexpr")
        self._get_arguments = itemgetter(*self._names)
        self._tensor_count, self._size_count = len(self.tensor_names), len(self._size_names)
        self._specialized_indices = [i for i, name in enumerate(self._size_names) if name.endswith("pixel_count")]
        self._jit_function = triton.jit(function)
        self._launchers: dict[tuple[Any, ...], tuple[Callable[..., None], tuple[Any, ...]]] = {}

    def __call__(self, context: LaunchContext, grid_size: int, num_warps: int, /, **arguments: Any) -> None:
        """Launch `grid_size` programs. Arguments are keyword-only, so that no weight is passed by position."""
        if len(arguments) != len(self._names):
            raise TypeError(f"{self.name}: missing or unexpected arguments {sorted(arguments.keys() ^ self._names)}")
        values = self._get_arguments(arguments)
        self.launch(context, grid_size, num_warps, values[: self._tensor_count], values[self._tensor_count :])

    def launch(
        self,
        context: LaunchContext,
        grid_size: int,
        num_warps: int,
        tensors: Sequence[Tensor],
        scalars: tuple[Any, ...],
    ) -> None:
        """Launch with arguments that are already in the order of `tensor_names` and `scalar_names`."""
        if INTERPRETED:
            self._jit_function[(grid_size,)](*tensors, *scalars)
            return
        addresses = [*map(_get_address, tensors)]
        if reduce(or_, addresses) % _ALIGNMENT:  # parameters that are views of one buffer
            self.launch(context, grid_size, num_warps, [*map(align_tensor, tensors)], scalars)
            return
        specialization = self.specialize(num_warps, tensors, scalars)
        key = context.device_index, specialization
        if (entry := self._launchers.get(key)) is None:
            entry = self._launchers[key] = _bind_launcher(self.compile(Specialization(*specialization)))
        launcher, handles = entry
        launcher(grid_size, 1, 1, context.stream, *handles, *addresses, *scalars)

    def specialize(self, num_warps: int, tensors: Sequence[Tensor], scalars: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the fields of a Specialization as a plain tuple, which is faster to construct."""
        aligned_sizes = tuple([scalars[i] % _ALIGNMENT == 0 for i in self._specialized_indices])
        return (*map(_get_dtype, tensors),), aligned_sizes, scalars[self._size_count :], num_warps

    def compile(
        self,
        specialization: Specialization,
        target: Any = None,
        count_spills: Callable[[Any], int] = _count_spills_on_device,
    ) -> Any:
        """Compile for the current device, or for a `GPUTarget`, whose binary `count_spills` must not load."""
        target = target or triton.runtime.driver.active.get_current_target()
        is_nvidia = target.backend == "cuda"
        constants = dict(zip(self._constant_names, specialization.constants, strict=True))
        if "PRECISION" in constants and not is_nvidia:
            constants["PRECISION"] = "ieee"
        types = [_POINTER_TYPES[dtype] for dtype in specialization.dtypes]
        types += ["i32"] * self._size_count + ["constexpr"] * len(constants)
        sizes = zip(self._specialized_indices, specialization.aligned_sizes, strict=True)
        aligned = [*range(self._tensor_count), *(self._tensor_count + i for i, is_aligned in sizes if is_aligned)]
        attributes = {(index,): [["tt.divisibility", _ALIGNMENT]] for index in aligned}
        source = ASTSource(self._jit_function, dict(zip(self._names, types, strict=True)), constants, attributes)
        num_warps = specialization.num_warps
        options = {"num_warps": num_warps, "num_stages": 1, "enable_fp_fusion": True}
        if not is_nvidia:
            return triton.compile(source, target, options)
        # ptxas may spill a few registers to fit one more block on an SM, and odd sizes or "tf32x3" can need more than
        # a thread's 255. Which variants spill depends on the target. Retry with a higher limit, then with more warps.
        retries = [{"num_warps": count, "maxnreg": min(255, 2048 // count)} for count in (num_warps, 2 * num_warps)]
        candidates = []
        for overrides in ({}, *retries):
            compiled = triton.compile(source, target, options | overrides)
            if not (spill_count := count_spills(compiled)):
                return compiled
            candidates.append((spill_count, compiled))
        return min(candidates, key=itemgetter(0))[1]

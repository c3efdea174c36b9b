"""The GPU implementations of an op. Each op has an ordered list of them: CUDA, then Triton."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..autodiff.ir import Program
from . import cuda, gpu
from .signature import OpSignature, Shape


class KernelSet(ABC):
    """The kernels of one op in one language."""

    language: str

    @abstractmethod
    def get_unavailable_reason(self, device: torch.device, dtype: torch.dtype) -> str | None:
        """Return why no kernel in this language can compute in `dtype` on `device`, or None."""

    @abstractmethod
    def get_unsupported_reason(self, shape: Shape, options: Any) -> str | None:
        """Return the declared limit that an input of `shape` with `options` exceeds, or None."""

    @abstractmethod
    def get_variant(self, images: Sequence[Tensor]) -> Hashable:
        """Return what selects the compiled kernels, besides the options, the dtypes and the channel count."""

    @abstractmethod
    def get_validation_size(self, x: Tensor) -> tuple[int, int]:
        """Return a small height and width that run the same compiled kernels as `x`, on several tiles."""

    def arrange_like(self, small_image: Tensor, image: Tensor) -> Tensor:
        """Return `small_image` in a memory layout that runs the same compiled kernels as `image`."""
        return small_image

    @abstractmethod
    def launch(self, signature: OpSignature, tensors: Sequence[Tensor], options: Any, out: Tensor) -> None:
        """Fill `out`. `tensors` is in signature order. Its images have any strides, and the rest are contiguous."""


class CudaKernelSet(KernelSet):
    """Wraps an op's cuda.py, which defines `get_unsupported_reason` and `build_plan`."""

    language = "CUDA"

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def get_unavailable_reason(self, device: torch.device, dtype: torch.dtype) -> str | None:
        return gpu.get_cuda_unavailable_reason(device, dtype)

    def get_unsupported_reason(self, shape: Shape, options: Any) -> str | None:
        return self._module.get_unsupported_reason(shape, options)

    def get_variant(self, images: Sequence[Tensor]) -> Hashable:
        return tuple(map(cuda.get_variant, images))

    def get_validation_size(self, x: Tensor) -> tuple[int, int]:
        return 21, 40 if cuda.has_aligned_planes(x) else 41

    def arrange_like(self, small_image: Tensor, image: Tensor) -> Tensor:
        return cuda.arrange_like(small_image, image)

    def launch(self, signature: OpSignature, tensors: Sequence[Tensor], options: Any, out: Tensor) -> None:
        cuda.launch(self._module.build_plan, signature.names, tensors, signature.image_count, options, out)


class TritonKernelSet(KernelSet):
    """Wraps an op's Triton module, which defines `launch`, and `get_unsupported_reason` if it has limits.

    `import_module` imports and returns it. It is called on first use, because Triton is optional and slow to import.
    """

    language = "Triton"

    def __init__(self, import_module: Callable[[], ModuleType]) -> None:
        self._get_module = cache(import_module)

    def get_unavailable_reason(self, device: torch.device, dtype: torch.dtype) -> str | None:
        return gpu.get_triton_unavailable_reason(device)

    def get_unsupported_reason(self, shape: Shape, options: Any) -> str | None:
        get_reason = getattr(self._get_module(), "get_unsupported_reason", None)
        return get_reason(shape, options) if get_reason else None

    def get_variant(self, images: Sequence[Tensor]) -> tuple[bool, bool, bool]:
        _, _, height, width = images[0].shape
        return height * width % 16 == 0, width % 16 == 0, gpu.allows_tf32(images[0])

    def get_validation_size(self, x: Tensor) -> tuple[int, int]:
        has_aligned_planes, has_aligned_rows, _ = self.get_variant([x])
        return 48 if has_aligned_planes else 41, 80 if has_aligned_rows else 81

    def launch(self, signature: OpSignature, tensors: Sequence[Tensor], options: Any, out: Tensor) -> None:
        launcher, named_tensors = _import_triton_launcher(), signature.name_tensors(tensors)
        for name in signature.names[: signature.image_count]:
            named_tensors[name] = launcher.align_tensor(named_tensors[name].contiguous())
        with torch.cuda.device_of(out):
            self._get_module().launch(launcher.create_context(named_tensors["x"]), named_tensors, options, out)


def run_triton_backward(
    program: Program, inputs: Sequence[Tensor], parameters: Tensor, gradients: Sequence[Tensor]
) -> None:
    """Run a backward program. `gradients` receives the images' gradients and, last, that of the flat `parameters`."""
    from . import triton_backward

    with torch.cuda.device_of(parameters), torch.autocast(parameters.device.type, enabled=False):
        triton_backward.run_program(
            _import_triton_launcher().create_context(inputs[0]), program, inputs, parameters, gradients
        )


@cache
def _import_triton_launcher() -> ModuleType:
    from . import triton_launcher

    return triton_launcher

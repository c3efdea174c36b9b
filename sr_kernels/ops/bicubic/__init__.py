"""The bicubic skip around a network. It has no parameters, so it is not an `Op`, and its gradient is PyTorch's."""

from typing import NamedTuple

from torch import Tensor

from ...runtime import cpu, dispatch
from ...runtime.routing import route_call
from .reference import upsample_bicubic

_CPU_KERNEL = cpu.CpuKernel("bicubic")


class Options(NamedTuple):
    scale: int


def bicubic(image: Tensor, scale: int) -> Tensor:
    """Upsample (N, C, H, W). On a CPU, PyTorch's own kernel would take a tenth of EIMDN's time."""
    is_direct = route_call([image]) == "direct" and not image.requires_grad
    if not is_direct or dispatch.select_backend(image) != "cpu" or not image.numel():
        return upsample_bicubic(image, scale)
    batch, channels, height, width = image.shape
    out = image.new_empty((batch, channels, height * scale, width * scale))
    cpu.launch(_CPU_KERNEL, ("x",), [image], Options(scale), out)
    return out

"""A dense convolution that keeps the image's size: FECAN's head, and the 1x1 that ends an LSKA."""

from types import ModuleType

from torch import Tensor

from ...runtime.cpu import CpuKernel
from ...runtime.op import Op
from . import cuda
from .reference import compute_reference
from .signature import Options, infer_signature


def _import_triton() -> ModuleType:
    from . import triton_kernels

    return triton_kernels


OP = Op(
    "conv2d",
    Options,
    infer_signature,
    compute_reference,
    cpu_kernel=CpuKernel("conv2d"),
    cuda=cuda,
    import_triton=_import_triton,
)


def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Convolve (N, C, H, W) with a weight (O, C, k, k), for odd k, and a bias (O,) or None, to give (N, O, H, W)."""
    return OP(x, {"conv.weight": weight, "conv.bias": bias}, Options(weight.shape[0], weight.shape[-1]))

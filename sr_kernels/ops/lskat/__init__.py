"""FECAN's tail, the large separable kernel attention tail (LSKAT)."""

from types import ModuleType

from torch import Tensor

from ...runtime.cpu import CpuKernel
from ...runtime.op import Op
from ...runtime.signature import NamedTensors
from . import cuda
from .reference import compute_reference
from .signature import Options, infer_signature


def _import_triton() -> ModuleType:
    from . import triton_kernels

    return triton_kernels


OP = Op(
    "lskat",
    Options,
    infer_signature,
    compute_reference,
    cpu_kernel=CpuKernel("lskat"),
    cuda=cuda,
    import_triton=_import_triton,
)


def lskat(x: Tensor, weights: NamedTensors, kernel_size: int, dilated_kernel_size: int, dilation: int) -> Tensor:
    """Compute proj_out(t * lska(t)) with t = gelu(proj_in(x)), from the tail's state dict."""
    return OP(x, weights, Options(kernel_size, dilated_kernel_size, dilation))

"""The end of IMDN and EIMDN: the long skip, two 3x3 convolutions and a pixel shuffle."""

from types import ModuleType

import torch.nn.functional as F
from torch import Tensor

from ...runtime.cpu import CpuKernel
from ...runtime.op import Op
from ...runtime.signature import NamedTensors
from .reference import compute_reference, compute_subpixels
from .signature import Options, infer_signature


def _import_triton() -> ModuleType:
    from . import triton_kernels

    return triton_kernels


class _RefineAndUpsample(Op[Options]):
    def forward_core(self, x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
        return compute_subpixels(x, tensors, options)

    def backward_output_transform(self, gradient: Tensor, options: Options) -> Tensor:
        return F.pixel_unshuffle(gradient, options.scale)


OP = _RefineAndUpsample(
    "refine_and_upsample",
    Options,
    infer_signature,
    compute_reference,
    cpu_kernel=CpuKernel("refine_and_upsample"),
    import_triton=_import_triton,
)


def refine_and_upsample(x: Tensor, skip: Tensor, weights: NamedTensors, scale: int, skips_refine: bool) -> Tensor:
    """Compute pixel_shuffle(upsample(t)), where t is refine(x) + skip, or else refine(x + skip)."""
    image_channels = weights["upsample.weight"].shape[0] // scale**2
    return OP(x, {**weights, "features.skip": skip}, Options(image_channels, scale, skips_refine))

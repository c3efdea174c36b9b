"""From features to the output image: the long skip, a 3x3 convolution, a pixel shuffle and the bicubic skip.

The long skip is the head's output. Recomputing it costs about as much time as reading it back, and lets the blocks
run without a third full-size tensor alive.
"""

from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor

from ...runtime.cpu import CpuKernel
from ...runtime.op import Op
from ...runtime.signature import NamedTensors
from . import cuda
from .reference import compute_reference, compute_subpixels
from .signature import Options, infer_signature


def _import_triton() -> ModuleType:
    from . import triton_kernels

    return triton_kernels


class _Reconstruct(Op[Options]):
    """Under autocast the image keeps its dtype, and the bicubic skip promotes the output to it."""

    def get_auxiliary_dtype(self, tensor: Tensor, parameter_dtype: torch.dtype, autocast: bool) -> torch.dtype:
        return tensor.dtype if autocast else parameter_dtype

    def get_output_dtype(self, tensors: NamedTensors, options: Options) -> torch.dtype:
        return torch.promote_types(tensors["x"].dtype, tensors["image"].dtype)

    def forward_core(self, x: Tensor, tensors: NamedTensors, options: Options) -> Tensor:
        return compute_subpixels(x, tensors)

    def backward_output_transform(self, gradient: Tensor, options: Options) -> Tensor:
        return F.pixel_unshuffle(gradient, options.scale)

    def accumulate_skip_gradients(self, gradient: Tensor, options: Options, image_gradients: NamedTensors) -> None:
        if (image_gradient := image_gradients.get("image")) is not None:
            sizes, scale = (gradient.shape[2:], image_gradient.shape), float(options.scale)
            image_gradient += torch.ops.aten.upsample_bicubic2d_backward(gradient, *sizes, False, scale, scale)


OP = _Reconstruct(
    "reconstruct",
    Options,
    infer_signature,
    compute_reference,
    cpu_kernel=CpuKernel("reconstruct"),
    cuda=cuda,
    import_triton=_import_triton,
)


def reconstruct(deep: Tensor, image: Tensor, weights: NamedTensors, scale: int) -> Tensor:
    """Compute pixel_shuffle(upsample(deep + head(image))) + bicubic(image), from FECAN's state dict.

    `deep` is (N, C, H, W) and `image` is (N, 3, H, W).
    """
    return OP(deep, {**weights, "image": image}, Options(image.shape[1], scale))

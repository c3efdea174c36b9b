"""FECAN's whole forward pass, for inference. `x` is the image.

As one op, it packs all weights in one launch, hands statistics from block to block, and checks its arguments once.
"""

import torch
from torch import Tensor

from ...runtime import gpu
from ...runtime.kernel_validation import PARAMETER_GAIN
from ...runtime.op import InferenceOp
from ...runtime.signature import NamedTensors
from ..common.cuda_planner import pad_channels
from ..separable_dilated_conv.signature import Branch
from . import cuda
from .reference import compute_reference
from .signature import Options, infer_signature

MAX_VALIDATION_BLOCKS = 2  # the second one reads the statistics that the first one takes
PEAK_LIVE_FEATURE_MAPS = 4


class _FECAN(InferenceOp[Options]):
    def get_compute_dtype(self, x: Tensor, options: Options) -> torch.dtype:
        return options.feature_dtype

    def get_output_dtype(self, tensors: NamedTensors, options: Options) -> torch.dtype:
        """As in `reconstruct`, the bicubic skip promotes the output to the image's dtype."""
        return torch.promote_types(options.feature_dtype, tensors["x"].dtype)

    def get_validation_options(self, options: Options, height: int) -> Options:
        return options._replace(block_count=min(options.block_count, MAX_VALIDATION_BLOCKS))

    def adjust_validation_input(self, name: str, values: Tensor, for_gradient: bool) -> Tensor:
        """Keep the signal's variance through the layers, or the biases and skips would hide an error deep inside."""
        if name == "x":
            return values
        if ".attention." in name:
            return 2 * values
        if name.endswith(("norm1.weight", "norm2.weight")):
            return values.sign()
        return values / 2 if name.endswith("bias") else values / PARAMETER_GAIN


OP = _FECAN("fecan", infer_signature, compute_reference, cuda=cuda)


def create_options(
    x: Tensor, channels: int, block_count: int, groups: int, scale: int, branches: tuple[Branch, ...], tail: Branch
) -> Options:
    """Return the options for the image `x` under the current autocast state."""
    return Options(channels, block_count, groups, scale, branches, tail, gpu.get_compute_dtype(x))


def estimate_bytes_per_pixel(x: Tensor, options: Options) -> int:
    """Return the memory that the workspace and the output take for each pixel of `x`."""
    output_bytes = x.shape[1] * options.scale**2 * OP.get_output_dtype({"x": x}, options).itemsize
    return PEAK_LIVE_FEATURE_MAPS * pad_channels(options.channels) * options.feature_dtype.itemsize + output_bytes

"""FECAN's block, the HFEM: `hfem_block` for whole images, and two ops on either side of its one barrier for strips.

Shuffle attention needs means and variances over the whole image. `hfem_statistics` takes them row by row, and
`hfem_transform` is local once it has them all. `hfem_block` runs the same kernels, and its backward pass avoids
the work that the backward passes of the other two would duplicate.
"""

from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor

from ...runtime.cpu import CpuKernel
from ...runtime.op import Op
from ...runtime.signature import NamedTensors
from ..separable_dilated_conv.signature import Branch
from . import cuda_block, cuda_statistics, cuda_transform
from .reference import compute_block, compute_statistics, compute_transform, get_statistics_dtype
from .signature import (
    BlockOptions,
    StatisticsOptions,
    TransformOptions,
    infer_block_signature,
    infer_statistics_signature,
    infer_transform_signature,
)


def _import_triton_block() -> ModuleType:
    from . import triton_block

    return triton_block


def _import_triton_statistics() -> ModuleType:
    from . import triton_statistics

    return triton_statistics


def _import_triton_transform() -> ModuleType:
    from . import triton_transform

    return triton_transform


class _Statistics(Op[StatisticsOptions]):
    def get_output_dtype(self, tensors: NamedTensors, options: StatisticsOptions) -> torch.dtype:
        return get_statistics_dtype(tensors["x"].dtype)


class _Transform(Op[TransformOptions]):
    def get_auxiliary_dtype(self, tensor: Tensor, parameter_dtype: torch.dtype, autocast: bool) -> torch.dtype:
        return get_statistics_dtype(parameter_dtype)

    def forward_core(self, x: Tensor, tensors: NamedTensors, options: TransformOptions) -> Tensor:
        return compute_block(x, tensors, options, tensors["statistics"])

    def backward_output_transform(self, gradient: Tensor, options: TransformOptions) -> Tensor:
        halo = options.halo_top, options.halo_bottom
        return F.pad(gradient, (0, 0, *halo)) if any(halo) else gradient

    def get_validation_options(self, options: TransformOptions, height: int) -> TransformOptions:
        return TransformOptions(options.groups, height, 0, 0, options.branches)

    def adjust_validation_input(self, name: str, values: Tensor, for_gradient: bool) -> Tensor:
        return values.abs() if name == "statistics" else values  # it holds variances


BLOCK = Op(
    "hfem_block",
    BlockOptions,
    infer_block_signature,
    compute_block,
    cpu_kernel=CpuKernel("hfem_block"),
    cuda=cuda_block,
    import_triton=_import_triton_block,
)
STATISTICS = _Statistics(
    "hfem_statistics",
    StatisticsOptions,
    infer_statistics_signature,
    compute_statistics,
    cpu_kernel=CpuKernel("hfem_statistics"),
    cuda=cuda_statistics,
    import_triton=_import_triton_statistics,
)
TRANSFORM = _Transform(
    "hfem_transform",
    TransformOptions,
    infer_transform_signature,
    compute_transform,
    cpu_kernel=CpuKernel("hfem_transform"),
    cuda=cuda_transform,
    import_triton=_import_triton_transform,
)


def hfem_block(x: Tensor, weights: NamedTensors, groups: int, branches: tuple[Branch, ...]) -> Tensor:
    """Compute the block's output for whole images, from its state dict."""
    return BLOCK(x, weights, BlockOptions(groups, branches))


def hfem_statistics(rows: Tensor, weights: NamedTensors, groups: int) -> Tensor:
    """Compute what shuffle attention needs from each row of (N, C, R, W), as (N, R, 3, C / 2).

    The three are the channel half's mean and the spatial half's mean and variance. Concatenating the results of
    strips along dimension 1 gives the whole image's.
    """
    return STATISTICS(rows, weights, StatisticsOptions(groups))


def hfem_transform(
    rows: Tensor,
    statistics: Tensor,
    weights: NamedTensors,
    groups: int,
    branches: tuple[Branch, ...],
    halo_rows: tuple[int, int] = (0, 0),
) -> Tensor:
    """Compute the block's output for a strip, given the whole image's statistics and the block's state dict.

    `halo_rows` counts the rows at the top and the bottom of `rows` that are only read. Each is
    `get_block_halo(branches)`, or fewer where the image ends: whatever lies beyond `rows` counts as padding.
    """
    options = TransformOptions(groups, statistics.shape[1], *halo_rows, branches)
    return TRANSFORM(rows, {**weights, "statistics": statistics}, options)

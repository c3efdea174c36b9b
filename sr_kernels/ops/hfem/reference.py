"""The PyTorch code that specifies the three HFEM ops."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...autodiff import trace
from ...constants import GROUP_NORM_EPS
from ...runtime.signature import NamedTensors
from ..common.layers import conv, norm
from ..common.names import strip_prefix
from ..gated_ffn.reference import apply_ffn
from ..separable_dilated_conv.reference import apply_lska
from ..separable_dilated_conv.signature import Branch
from ..shuffle_attention.reference import gate_and_shuffle, split_halves
from .signature import BlockOptions, StatisticsOptions, TransformOptions


def get_statistics_dtype(dtype: torch.dtype) -> torch.dtype:
    """Statistics are at least float32, because a variance could overflow float16."""
    return dtype if dtype == torch.float64 else torch.float32


def compute_statistics(x: Tensor, tensors: NamedTensors, options: StatisticsOptions) -> Tensor:
    return _compute_moments(conv(norm(x, tensors, "norm1"), tensors, "esa.proj_in"), options.groups)


def compute_block(
    x0: Tensor, tensors: NamedTensors, options: BlockOptions | TransformOptions, statistics: Tensor | None = None
) -> Tensor:
    n = norm(x0, tensors, "norm1")
    t = conv(n, tensors, "esa.proj_in")
    statistics = _compute_moments(t, options.groups) if statistics is None else statistics
    t = _apply_attention(t, statistics, strip_prefix("esa.attention", tensors), options.groups) * t + t
    x, y = F.gelu(conv(t, tensors, "esa.proj_out")).chunk(2, dim=1)
    x1 = _apply_mlska(x, y, strip_prefix("mlska", tensors), options.branches) + conv(n, tensors, "rcc") + x0
    x2 = apply_ffn(norm(x1, tensors, "norm2"), strip_prefix("sgff", tensors)) + x1
    return conv(x2, tensors, "fcb") + x0


def compute_transform(x0: Tensor, tensors: NamedTensors, options: TransformOptions) -> Tensor:
    y = compute_block(x0, tensors, options, tensors["statistics"])
    return y[:, :, options.halo_top : x0.shape[2] - options.halo_bottom]


@trace.traced_as(trace.record_moments)
def _compute_moments(x: Tensor, groups: int) -> Tensor:
    channel_half, spatial_half = split_halves(x.to(get_statistics_dtype(x.dtype)), groups)
    mean = spatial_half.mean(3)
    variance = (spatial_half - mean[..., None]).square().mean(3)
    batch, channels, row_count, _ = x.shape
    moments = torch.stack([channel_half.mean(3), mean, variance])
    return moments.reshape(3, batch, channels // 2, row_count).permute(1, 3, 0, 2)


@trace.traced_as(trace.record_attention)
def _apply_attention(t: Tensor, statistics: Tensor, tensors: NamedTensors, groups: int) -> Tensor:
    _, spatial_half = split_halves(t, groups)
    shape = (*spatial_half.shape[:2], 1, 1)
    channel_mean, mean, variance_within_rows = (moment.reshape(shape) for moment in statistics.mean(1).unbind(1))
    variance_between_rows = (statistics[:, :, 1] - mean.reshape(-1, 1, t.shape[1] // 2)).square().mean(1).reshape(shape)
    standardized = (spatial_half - mean) * torch.rsqrt(variance_within_rows + variance_between_rows + GROUP_NORM_EPS)
    normalized = standardized * tensors["norm.weight"].view(-1, 1, 1) + tensors["norm.bias"].view(-1, 1, 1)
    return gate_and_shuffle(t, tensors, groups, channel_mean, normalized).to(t.dtype)


def _apply_mlska(x: Tensor, y: Tensor, tensors: NamedTensors, branches: Sequence[Branch]) -> Tensor:
    z = [
        apply_lska(chunk, strip_prefix(f"branches.{i}.lska", tensors), branch)
        * conv(chunk, tensors, f"branches.{i}.gate")
        for i, (chunk, branch) in enumerate(zip(x.chunk(len(branches), dim=1), branches, strict=True))
    ]
    return conv(F.gelu(conv(torch.cat(z, dim=1), tensors, "mix")) * y, tensors, "proj_out")

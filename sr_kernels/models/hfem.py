"""FECAN's block. fecan.py explains the paper's names."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..nn.layers import LSKA, ChannelNorm, GatedFFN, ShuffleAttention, create_depthwise_conv
from ..ops.hfem.signature import get_block_halo
from ..ops.separable_dilated_conv.signature import Branch
from ..runtime.fusion_guard import FusionGuard

BRANCHES = (Branch(3, 5, 2), Branch(5, 7, 3), Branch(7, 9, 4))


class ESA(nn.Module):
    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.proj_in = nn.Conv2d(channels, channels, 1)
        self.attention = ShuffleAttention(channels, groups)
        self.proj_out = nn.Conv2d(channels, 2 * channels, 1)

    def forward(self, n: Tensor) -> Tensor:
        t = self.proj_in(n)
        return F.gelu(self.proj_out(self.attention(t) * t + t))


class GatedLSKA(nn.Module):
    def __init__(self, channels: int, kernel_size: int, dilated_kernel_size: int, dilation: int) -> None:
        super().__init__()
        self.lska = LSKA(channels, kernel_size, dilated_kernel_size, dilation)
        self.gate = create_depthwise_conv(channels, kernel_size, kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.lska(x) * self.gate(x)


class MLSKA(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        if channels % len(BRANCHES):
            raise ValueError(f"{channels} channels cannot be split among {len(BRANCHES)} branches")
        self.branches = nn.ModuleList(GatedLSKA(channels // len(BRANCHES), *branch) for branch in BRANCHES)
        self.mix = nn.Conv2d(channels, channels, 1)
        self.proj_out = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        parts = x.chunk(len(self.branches), dim=1)
        z = torch.cat([branch(part) for branch, part in zip(self.branches, parts, strict=True)], dim=1)
        return self.proj_out(F.gelu(self.mix(z)) * y)


class HFEM(nn.Module):
    """One block. `compute_row_statistics` and `forward_strip` give the result of `forward`, one strip at a time."""

    halo = get_block_halo(BRANCHES)

    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.groups = groups
        self.norm1 = ChannelNorm(channels)
        self.esa = ESA(channels, groups)
        self.mlska = MLSKA(channels)
        self.rcc = create_depthwise_conv(channels, 3, 3)
        self.norm2 = ChannelNorm(channels)
        self.sgff = GatedFFN(channels)
        self.fcb = create_depthwise_conv(channels, 3, 3)
        self._fusion_guard = FusionGuard(self)

    def forward(self, x0: Tensor) -> Tensor:
        if x0.dim() == 3:
            return self.forward(x0[None])[0]
        if weights := self._fusion_guard.get_fusible_weights(self, x0):
            return ops.hfem_block(x0, weights, self.groups, BRANCHES)
        n = self.norm1(x0)
        x1 = self.mlska(*self.esa(n).chunk(2, dim=1)) + self.rcc(n) + x0
        x2 = self.sgff(self.norm2(x1)) + x1
        return self.fcb(x2) + x0

    def compute_row_statistics(self, rows: Tensor) -> Tensor:
        """Return what the attention needs from `rows`. Concatenate the results of all strips along dimension 1."""
        return ops.hfem_statistics(rows, self._get_strip_weights(), self.groups)

    def forward_strip(self, rows: Tensor, statistics: Tensor, halo_rows: tuple[int, int] = (0, 0)) -> Tensor:
        """Return the output for `rows` without `halo_rows` above and below: `halo` each, or up to the image's edge."""
        return ops.hfem_transform(rows, statistics, self._get_strip_weights(), self.groups, BRANCHES, halo_rows)

    def _get_strip_weights(self) -> dict[str, Tensor]:
        weights = self._fusion_guard.get_weights(self)
        if weights is None:
            raise RuntimeError("a block with a hooked or replaced layer can only run on whole images")
        return weights

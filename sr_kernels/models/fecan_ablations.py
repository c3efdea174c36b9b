"""FECAN's block with parts removed or replaced, as in the paper's ablation study. It runs layer by layer."""

from collections.abc import Mapping

import torch.nn.functional as F
from torch import Tensor, nn

from ..nn.layers import ChannelNorm, GatedFFN, create_depthwise_conv
from .hfem import ESA, MLSKA
from .network import Option

BLOCK_OPTIONS: dict[str, tuple[Option, ...]] = {
    "esa": (True, False),
    "mlska": (True, False),
    "rcc": (True, False),
    "feed_forward": ("sgff", "mlp", "none"),
    "fcb": ("with_skip", "without_skip", "none"),
    "norm": ("layer", "batch", "none"),
}
_NORMS: dict[Option, type[nn.Module]] = {"layer": ChannelNorm, "batch": nn.BatchNorm2d, "none": nn.Identity}


class MLP(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.proj_in = nn.Conv2d(channels, 2 * channels, 1)
        self.proj_out = nn.Conv2d(2 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.proj_out(F.gelu(self.proj_in(x)))


class AblatedHFEM(nn.Module):
    """Without ESA, both of MLSKA's inputs are the normalized features. Without MLSKA, ESA's halves gate each other."""

    def __init__(self, channels: int, groups: int, options: Mapping[str, Option]) -> None:
        super().__init__()
        norm, feed_forward = _NORMS[options["norm"]], options["feed_forward"]
        self.norm1 = norm(channels) if options["esa"] or options["mlska"] or options["rcc"] else None
        self.esa = ESA(channels, groups) if options["esa"] else None
        self.mlska = MLSKA(channels) if options["mlska"] else None
        self.rcc = create_depthwise_conv(channels, 3, 3) if options["rcc"] else None
        self.norm2 = norm(channels) if feed_forward != "none" else None
        self.sgff = GatedFFN(channels) if feed_forward == "sgff" else None
        self.mlp = MLP(channels) if feed_forward == "mlp" else None
        self.fcb = create_depthwise_conv(channels, 3, 3) if options["fcb"] != "none" else None
        self.has_skip = options["fcb"] == "with_skip"

    def forward(self, x0: Tensor) -> Tensor:
        n = self.norm1(x0) if self.norm1 else x0
        x, y = self.esa(n).chunk(2, dim=1) if self.esa else (n, n)
        attended = self.mlska(x, y) if self.mlska else x * y if self.esa else None
        t = x0 if attended is None else attended + x0
        if self.rcc:
            t = t + self.rcc(n)
        if self.norm2 and (feed_forward := self.sgff or self.mlp):
            t = feed_forward(self.norm2(t)) + t
        if self.fcb:
            t = self.fcb(t)
        return t + x0 if self.has_skip else t

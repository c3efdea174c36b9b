"""Layers that own parameters and call the fused ops."""

from .layers import LSKA, ChannelNorm, CoordinateAttention, GatedFFN, GhostConv, ShuffleAttention

__all__ = ["LSKA", "ChannelNorm", "CoordinateAttention", "GatedFFN", "GhostConv", "ShuffleAttention"]

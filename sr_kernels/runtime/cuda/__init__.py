"""Compiles the kernels of csrc/cuda with NVRTC at first use, and launches them through the CUDA driver."""

from .launcher import get_unavailable_reason, launch
from .layout import arrange_like, get_variant, get_vector_width, has_aligned_planes
from .plan import PlanBuilder, Pointer, TensorSpec

__all__ = [
    "PlanBuilder",
    "Pointer",
    "TensorSpec",
    "arrange_like",
    "get_unavailable_reason",
    "get_variant",
    "get_vector_width",
    "has_aligned_planes",
    "launch",
]

"""Functional ops, one per directory.

signature.py holds an op's options and tensor shapes, reference.py the PyTorch code that specifies it, cuda.py and
triton_*.py its GPU launch code and limits, and __init__.py the `Op` that joins them and the public function.
"""

from .concat_conv1x1 import concat_conv1x1
from .conv2d import conv2d
from .coordinate_attention import coordinate_attention
from .gated_ffn import gated_ffn
from .ghost_conv import ghost_conv
from .hfem import hfem_block, hfem_statistics, hfem_transform
from .imdb import imdb
from .lskat import lskat
from .reconstruct import reconstruct
from .refine_and_upsample import refine_and_upsample
from .separable_dilated_conv import separable_dilated_conv
from .shuffle_attention import shuffle_attention

__all__ = [
    "concat_conv1x1",
    "conv2d",
    "coordinate_attention",
    "gated_ffn",
    "ghost_conv",
    "hfem_block",
    "hfem_statistics",
    "hfem_transform",
    "imdb",
    "lskat",
    "reconstruct",
    "refine_and_upsample",
    "separable_dilated_conv",
    "shuffle_attention",
]

"""Selects the test cases that are fast enough for Triton's interpreter, which runs one program at a time."""

from itertools import cycle, product

import torch

from sr_kernels.ops import hfem
from sr_kernels.runtime import gpu

from ..ops.cases import CASES, Case


def pair_with_16_bit_dtypes(items):
    """Return (item, dtype) pairs: all of them on a GPU, and alternating dtypes under the interpreter.

    The two dtypes differ only in the casts of triton_tiles.py, which all kernels share.
    """
    dtypes = torch.float16, torch.bfloat16
    return list(zip(items, cycle(dtypes)) if gpu.INTERPRETED else product(items, dtypes))


def pair_with_all_dtypes(items):
    return [(item, torch.float32) for item in items] + pair_with_16_bit_dtypes(items)


def has_separable_conv(case):
    return case.op.name in ("hfem_block", "hfem_transform", "lskat", "separable_dilated_conv")


# Most backward instructions launch at least one program per channel.
GRADIENT_CASES = [case for case in CASES if case.channels <= (6 if has_separable_conv(case) else 11)]
GRADIENT_CASES += [Case(hfem.TRANSFORM, 4, (2, 0, 0, 0, 3, 3, 2))]

"""The GPU benchmark cases, in order of priority."""

import gc
from typing import NamedTuple

import torch

from sr_kernels.models import FECAN

from ..layers import OPS, build_case, build_training_case

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # a dry run uses the CPU kernels, which need float32
DTYPES = {"float16": "fp16", "float32": "fp32", "bfloat16": "bf16"} if DEVICE == "cuda" else {"float32": "fp32"}
FORWARD_SIZES = {"1920x1080": (1, 1080, 1920), "320x180": (1, 180, 320), "64x64, batch 32": (32, 64, 64)}
TRAINING_SIZE = "48x48, batch 16, with backward"

TARGET_OPS = ("separable_dilated_conv", "shuffle_attention", "gated_ffn")
PUBLIC_OPS = (*TARGET_OPS, "ghost_conv", "coordinate_attention")
# The cases with speed targets. Within each list, those that compile fastest are first.
TARGET_NAMES = (*TARGET_OPS, "fecan-tiny", "fecan-light", "fecan")
ALL_NAMES = tuple(
    dict.fromkeys(["hfem", "lskat", *PUBLIC_OPS, "fecan-tiny", "imdn", "eimdn-s", *OPS, "eimdn-l", *TARGET_NAMES])
)


class Case(NamedTuple):
    name: str
    dtype: str
    size: str

    @property
    def backward(self):
        return self.size == TRAINING_SIZE

    @property
    def is_target(self):
        return self.name in TARGET_NAMES and not self.backward

    @property
    def row_key(self):
        return {"case": self.name, "dtype": self.dtype, "input": self.size}

    @property
    def test_id(self):
        """For `-k`, which matches substrings, so that "float16" would also select bfloat16."""
        size = "backward" if self.backward else self.size.split(",")[0]
        return f"{'target-' if self.is_target else ''}{self.name}-{DTYPES[self.dtype]}-{size}"

    def build(self):
        """Return the module and inputs. They are seeded, because inductor's cache key can include frozen weights."""
        torch.manual_seed(0)
        with torch.device(DEVICE):
            module, inputs = (
                build_training_case(self.name) if self.backward else build_case(self.name, *FORWARD_SIZES[self.size])
            )
        limit_activation_growth(module)
        dtype = getattr(torch, self.dtype)
        return module.to(dtype), [x.detach().to(dtype).requires_grad_(x.requires_grad) for x in inputs]


@torch.no_grad()
def limit_activation_growth(module):
    """Scale down the convolutions in FECAN's blocks, which does not change their speed.

    With default initialization, activations grow to thousands over `fecan`'s blocks. They could overflow float16, and
    they amplify rounding errors until two correct bfloat16 implementations fail to match.
    """
    for model in module.modules():
        if isinstance(model, FECAN):
            for layer in model.blocks.modules():
                if isinstance(layer, torch.nn.Conv2d):
                    layer.weight.mul_(0.6)


def release_memory():
    """Free the previous case's compiled modules and cached GPU memory."""
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()


def list_case_groups():
    """Return the target cases of each dtype, then the other cases of each op or model. bfloat16 is forward only."""
    groups = [[Case(name, dtype, size) for name in TARGET_NAMES for size in FORWARD_SIZES] for dtype in DTYPES]
    for name in ALL_NAMES:
        cases = [Case(name, dtype, size) for dtype in DTYPES for size in (*FORWARD_SIZES, TRAINING_SIZE)]
        groups.append([case for case in cases if not (case.is_target or (case.backward and case.dtype == "bfloat16"))])
    return groups

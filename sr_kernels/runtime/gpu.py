"""The GPU backend: which tensors it supports, and whether its CUDA and Triton kernels can run on a device.

With TRITON_INTERPRET=1 the Triton kernels run on CPU tensors, slowly.
"""

import os
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from . import cuda, torch_private

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
HAS_TRITON = find_spec("triton") is not None
DTYPES = (torch.float32, torch.float16, torch.bfloat16)
MAX_PIXEL_COUNT = 2**30 - 1
MIN_COMPUTE_CAPABILITY = (8, 0)


def get_unsupported_reason(x: Tensor) -> str | None:
    if not (x.is_cuda or x.is_cpu) or x.dtype not in DTYPES or x.shape[-2:].numel() > MAX_PIXEL_COUNT:
        return f"its kernels take 16- or 32-bit CUDA tensors under 2^30 pixels, but x is {x.dtype} on {x.device}"
    return None


def get_unavailable_reason(x: Tensor) -> str | None:
    return _get_unavailable_reason(x.device, get_compute_dtype(x))


@torch_private.assume_constant_result
def _get_unavailable_reason(device: torch.device, dtype: torch.dtype) -> str | None:
    triton_reason = get_triton_unavailable_reason(device)
    if triton_reason and (cuda_reason := get_cuda_unavailable_reason(device, dtype)):
        return f"{triton_reason}, and {cuda_reason}"
    return None


def get_compute_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype of `x` after autocast."""
    device_type = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else x.dtype


def get_triton_unavailable_reason(device: torch.device) -> str | None:
    if not HAS_TRITON:
        return "Triton is not installed"
    if device.type != ("cpu" if INTERPRETED else "cuda"):
        return f"the Triton kernels take {'CPU' if INTERPRETED else 'CUDA'} tensors, but x is on {device}"
    if not INTERPRETED and not torch.version.hip and _get_compute_capability(device) < MIN_COMPUTE_CAPABILITY:
        major, minor = _get_compute_capability(device)
        return f"{device} is sm_{major}{minor}, and below sm_80 Triton generates scalar code that spills registers"
    return None


def get_cuda_unavailable_reason(device: torch.device, dtype: torch.dtype) -> str | None:
    return cuda.get_unavailable_reason(_get_empty_tensor(device, dtype))


def allows_tf32(x: Tensor) -> bool:
    """Return True if products on `x` may use TF32, which follows PyTorch's setting for convolutions."""
    return x.dtype == torch.float32 and torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]


@cache
def _get_compute_capability(device: torch.device) -> tuple[int, int]:
    return torch.cuda.get_device_capability(device)


@cache
def _get_empty_tensor(device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device=device)

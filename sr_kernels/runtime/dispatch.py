"""Backend selection: the reference implementation, the CPU kernels or the GPU kernels.

A backend is a module. `get_unsupported_reason(x)` says why its kernels are not written for a tensor, and
`get_unavailable_reason(x)` why they cannot run on this machine although they are.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from . import cpu, gpu
from .routing import route_call

KERNEL_BACKENDS = {"cpu": cpu, "gpu": gpu}
BACKEND_NAMES = ("auto", "reference", "cpu", "gpu")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.requested_backend = "auto"  # torch.compile would not notice a class attribute being shadowed


_thread_state = _ThreadState()
_issued_warnings: set[str] = set()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run this thread's ops on the named backend.

    "auto" uses kernels where they apply, and "reference" is eager PyTorch. "cpu" and "gpu" raise where "auto" would
    fall back to the reference, or run a block layer by layer because one of its layers is hooked or modified.
    """
    if name not in BACKEND_NAMES:
        raise ValueError(f"unknown backend {name!r}; choose from {', '.join(BACKEND_NAMES)}")
    previous, _thread_state.requested_backend = _thread_state.requested_backend, name
    try:
        yield
    finally:
        _thread_state.requested_backend = previous


def get_requested_backend() -> str:
    """Return the name that this thread has passed to `use_backend`."""
    return _thread_state.requested_backend


def select_backend(x: Tensor) -> str:
    """Return the name of the backend that runs an op whose first input is `x`."""
    requested = _thread_state.requested_backend
    if requested == "reference" or route_call() == "decompose":
        return "reference"
    name = requested if requested != "auto" else "gpu" if x.is_cuda else "cpu"
    backend = KERNEL_BACKENDS[name]
    unsupported_reason = backend.get_unsupported_reason(x)
    if unsupported_reason and requested == "auto":
        return "reference"
    if reason := unsupported_reason or backend.get_unavailable_reason(x):
        warn_or_raise_on_fallback(reason)
        return "reference"
    return name


def warn_or_raise_on_fallback(reason: str) -> None:
    """Warn once that a slower implementation will run, or raise if the caller has requested a kernel backend."""
    requested = _thread_state.requested_backend
    if requested in KERNEL_BACKENDS:
        raise RuntimeError(f"the {requested} backend cannot run: {reason}")
    if not torch.compiler.is_compiling() and reason not in _issued_warnings:
        _issued_warnings.add(reason)
        warnings.warn(f"sr_kernels is falling back to a slower implementation: {reason}", RuntimeWarning, stacklevel=2)

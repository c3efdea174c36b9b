"""How a call must run, given the PyTorch features that are active."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from . import torch_private

Route = Literal["decompose", "dispatcher", "direct"]

_BASE_TENSOR_TYPES = frozenset({Tensor, torch.nn.Parameter})


def route_call(tensors: Sequence[Tensor] = (), is_backward: bool = False) -> Route:
    """Return the route of a call on `tensors`. In a backward pass, the first tensor is the output's gradient.

    "decompose": run the reference, because an exporter, a torch.func transform, forward-mode AD or a mode such as
        FlopCounterMode must see the ATen ops inside.
    "dispatcher": call the registered op, because a compiler or a tensor subclass must see the call, or the values of
        a tensor are not those in its memory.
    "direct": launch the kernels, because dispatching a Tensor[] argument costs more than a kernel on a small image.
    """
    is_compiling = torch.compiler.is_compiling()
    if torch_private.has_functorch_transform():
        return "decompose"
    if is_compiling and not is_backward:
        return "decompose" if torch_private.is_exporting() else "dispatcher"
    if torch.jit.is_tracing() or torch_private.has_forward_ad():
        return "decompose"
    if is_backward and torch_private.is_legacy_batched(tensors[0]):
        return "decompose"
    if torch_private.has_dispatch_mode():
        # AOTAutograd traces the backward pass of a registered op under its own modes.
        return "dispatcher" if is_backward and not torch_private.has_user_dispatch_mode() else "decompose"
    if is_compiling or torch_private.has_pre_dispatch_mode():
        return "dispatcher"
    if tensors and (
        not _BASE_TENSOR_TYPES.issuperset(map(type, tensors))
        or any(map(Tensor.is_neg, tensors))
        or torch_private.has_zero_tensor(tensors)
    ):
        return "dispatcher"
    return "direct"

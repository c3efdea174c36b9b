"""Every private PyTorch API that the package uses.

Other modules call the functions here. tests/runtime/test_torch_private.py resolves each private name in this file,
and reports those that the installed torch lacks.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Function = TypeVar("Function", bound=Callable[..., Any])

# Keys of a module's `__dict__`. Reading them avoids `Module.__getattr__`, which costs about a microsecond.
CHILDREN_KEY = "_modules"
PARAMETERS_KEY = "_parameters"
REPLICA_KEY = "_is_replica"  # present in DataParallel's replicas, whose parameters are plain attributes
HOOK_KEYS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
FORWARD_METHOD_NAMES = ("forward", "_conv_forward")  # an entry with such a key shadows the method of the class

_ORIGINAL_CONV_METHODS = (nn.Conv2d.forward, nn.Conv2d._conv_forward)


def has_global_module_override() -> bool:
    """Return True if a hook is registered for all modules, or a forward method of `nn.Conv2d` is patched."""
    return bool(
        nn.Conv2d.forward is not _ORIGINAL_CONV_METHODS[0]
        or nn.Conv2d._conv_forward is not _ORIGINAL_CONV_METHODS[1]
        or nn.modules.module._global_forward_hooks
        or nn.modules.module._global_forward_pre_hooks
        or nn.modules.module._global_backward_hooks
        or nn.modules.module._global_backward_pre_hooks
    )


def get_extension_path() -> str:
    """Return the path of the shared library through which Python loads torch and its dependencies."""
    return torch._C.__file__


def is_exporting() -> bool:
    # In torch 2.11, `torch.compiler.is_exporting()` is always True under torch.compile, but this flag is correct.
    return torch.compiler._is_exporting_flag


def has_functorch_transform() -> bool:
    return torch._C._are_functorch_transforms_active()


def has_forward_ad() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def has_dispatch_mode() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0


def has_user_dispatch_mode() -> bool:
    """Return True under a mode such as FlopCounterMode, as opposed to those with which a compiler traces."""
    return not all(mode.is_infra_mode() for mode in torch.utils._python_dispatch._get_current_dispatch_mode_stack())


def has_pre_dispatch_mode() -> bool:
    return torch._ops._len_torch_dispatch_stack_pre_dispatch() > 0


def is_legacy_batched(tensor: Tensor) -> bool:
    """Return True for a gradient of `torch.autograd.grad(is_grads_batched=True)`."""
    return torch._C._functorch.is_legacy_batchedtensor(tensor)


def has_zero_tensor(tensors: Sequence[Tensor]) -> bool:
    """Return True if one of `tensors` is an all-zero gradient without storage."""
    return any(map(Tensor._is_zerotensor, tensors))


def create_tensor_guard(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Return a predicate on `*other_tensors` that compares their metadata with that of `tensors`, in C++.

    It compares type, dispatch keys, dtype, device, requires_grad, size and stride, and holds no reference to
    `tensors`. It returns False if one tensor is passed twice.
    """
    guards: Any = torch._C._dynamo.guards.TensorGuards
    return guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def get_dict_versions(dictionaries: Sequence[dict[str, Any]]) -> list[int]:
    """Return a number for each dictionary that changes whenever one of its entries is set or removed."""
    return list(map(torch._C._dynamo.guards.dict_version, dictionaries))


def record_function(name: str) -> AbstractContextManager[Any]:
    """Like `torch.profiler.record_function`, but without a dispatcher call when no profiler is active."""
    return torch._C._profiler._RecordFunctionFast(name)


def enable_autograd_dispatch() -> AbstractContextManager[Any]:
    """Undo the dispatcher's exclusion of autograd inside the implementation of a registered op."""
    return torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False)


def assume_constant_result(function: Function) -> Function:
    """Like `torch.compiler.assume_constant_result`, but without importing Dynamo, which takes over a second."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def set_inductor_freezing(enabled: bool) -> AbstractContextManager[Any]:
    """Let `torch.compile` treat parameters as constants."""
    return torch._inductor.config.patch(freezing=enabled)


def flatten_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate the elements of `tensors` in one call."""
    return torch._utils._flatten_dense_tensors(tensors)


def get_current_raw_stream(device_index: int) -> int:
    """Return the handle of the device's current CUDA stream, without constructing a `torch.cuda.Stream`."""
    return torch._C._cuda_getCurrentRawStream(device_index)

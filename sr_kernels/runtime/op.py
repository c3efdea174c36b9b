"""Calling an op: backend selection, argument checks, kernel launch and `torch.library` registration."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from . import cpu, dispatch, kernel_validation, torch_private
from .backward import Backward, save_context
from .cpu import CpuKernel
from .definition import Call, OpDefinition
from .kernel_sets import CudaKernelSet, KernelSet, TritonKernelSet
from .routing import route_call
from .signature import (
    NamedTensors,
    OpSignature,
    OptionalTensors,
    OptionsT,
    Shape,
    fill_absent_biases,
    flatten_options,
    unflatten_options,
)

_MAX_CHECKED_CALLS = 64  # of one op

_library = torch.library.Library("sr_kernels", "DEF")


class _KernelOp(OpDefinition[OptionsT]):
    """An op with GPU kernels. `cuda` is its cuda.py, and `import_triton` imports and returns its Triton module."""

    def __init__(
        self,
        name: str,
        infer_signature: Callable[[Shape, OptionsT], OpSignature],
        reference: Callable[[Tensor, NamedTensors, OptionsT], Tensor],
        *,
        cuda: ModuleType | None = None,
        import_triton: Callable[[], ModuleType] | None = None,
    ) -> None:
        super().__init__(name, infer_signature, reference)
        self.kernel_sets: list[KernelSet] = []  # in order of preference
        if cuda:
            self.kernel_sets.append(CudaKernelSet(cuda))
        if import_triton:
            self.kernel_sets.append(TritonKernelSet(import_triton))
        self._profiler_name = f"sr_kernels::{name}"
        self._checked_calls: dict[tuple[OpSignature, str, bool], tuple[Callable[..., bool], Call]] = {}

    def _check_direct_call(
        self, signature: OpSignature, tensors: Sequence[Tensor], options: OptionsT, backend: str, autocast: bool
    ) -> Call | None:
        """Return the checked call, or None if it must use the dispatcher. `signature` comes from the cache.

        If `tensors` have the same metadata as in the last such call, one comparison replaces all per-tensor checks.
        """
        key = signature, backend, autocast
        guard, call = self._checked_calls.get(key, (None, None))
        if guard and guard(*tensors):
            return call if route_call() == "direct" else None
        if route_call(tensors) != "direct":
            return None
        call = self.check_call(signature, tensors, options, backend, autocast)
        if len(self._checked_calls) >= _MAX_CHECKED_CALLS:
            self._checked_calls.clear()
        self._checked_calls[key] = torch_private.create_tensor_guard(tensors), call
        return call

    def _launch_on_gpu(self, call: Call, tensors: Sequence[Tensor]) -> Tensor | None:
        """Return the output, or None if no kernel set supports the call and passes validation."""
        kernel_set = kernel_validation.select_kernel_set(self, self.kernel_sets, call, tensors)
        if kernel_set is None:
            return None
        if call.strided_parameter_indices:
            tensors = list(tensors)
            for i in call.strided_parameter_indices:
                tensors[i] = tensors[i].contiguous()
        kernel_set.launch(call.signature, tensors, call.options, out := _allocate_output(call, tensors))
        return out


class InferenceOp(_KernelOp[OptionsT]):
    """A fusion of other ops that has only GPU kernels, no gradient and no registration.

    Wherever it does not apply, the caller runs those other ops.
    """

    def supports_input(self, x: Tensor, options: OptionsT) -> bool:
        """Return True if `try_launch` may succeed on the NCHW tensor `x`. It is cheap, and needs no parameters."""
        if route_call() != "direct" or dispatch.select_backend(x) != "gpu" or not x.numel():
            return False
        dtype = self.get_compute_dtype(x, options)
        return any(
            not (kernels.get_unavailable_reason(x.device, dtype) or kernels.get_unsupported_reason(x.shape, options))
            for kernels in self.kernel_sets
        )

    def try_launch(self, x: Tensor, tensors: NamedTensors, options: OptionsT) -> Tensor | None:
        """Return the output, or None if a gradient or the dispatcher is needed, or the kernels fail validation.

        Call it only if `supports_input(x, options)`. Autocast does not convert `x`.
        """
        signature = self.get_cached_signature(x.shape, options)
        ordered = signature.order_tensors(x, tensors)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in ordered):
            return None
        try:
            call = self._check_direct_call(signature, ordered, options, "gpu", torch.is_autocast_enabled(x.device.type))
        except (ValueError, RuntimeError):  # the other ops may accept such tensors, or else they raise the error
            return None
        with torch_private.record_function(self._profiler_name):
            return None if call is None else self._launch_on_gpu(call, ordered)


class Op(_KernelOp[OptionsT]):
    """A differentiable op with CPU and GPU kernels, registered as `torch.ops.sr_kernels.<name>`."""

    def __init__(
        self,
        name: str,
        options_type: type[OptionsT],
        infer_signature: Callable[[Shape, OptionsT], OpSignature],
        reference: Callable[[Tensor, NamedTensors, OptionsT], Tensor],
        *,
        cpu_kernel: CpuKernel,
        import_triton: Callable[[], ModuleType],
        cuda: ModuleType | None = None,
    ) -> None:
        super().__init__(name, infer_signature, reference, cuda=cuda, import_triton=import_triton)
        self.options_type = options_type
        self.cpu_kernel = cpu_kernel
        # The backend is an argument so that a graph, and the backward pass, keep the one that the caller selected.
        # No argument may have a default: torch 2.11 would drop it, and then reject the backward pass's result.
        _library.define(f"{name}(Tensor[] tensors, SymInt[] options, str backend, bool autocast) -> Tensor")
        _library.impl(name, self._launch_registered, "CompositeExplicitAutograd")
        self.registered = getattr(torch.ops.sr_kernels, name).default
        self.backward = Backward(self, _library, self._bind_call)
        torch.library.register_fake(self.registered, self._launch_fake, lib=_library)
        torch.library.register_autograd(
            self.registered, self._differentiate_registered, setup_context=self._save_registered, lib=_library
        )

    def __call__(self, x: Tensor, tensors: OptionalTensors, options: OptionsT) -> Tensor:
        if x.dim() == 3:
            return self(x[None], tensors, options)[0]
        shape = x.shape
        if len(shape) != 4 or shape[1] == 0 or shape[2] == 0 or shape[3] == 0:
            raise ValueError(f"{self.name}: x must be (N, C, H, W) with C, H, W >= 1, but is {tuple(shape)}")
        tensors, backend = fill_absent_biases(tensors), dispatch.select_backend(x)
        if backend == "reference":
            signature = self.infer_signature(shape, options)
            if not torch.jit.is_tracing():
                self.check_shapes(signature, signature.order_tensors(x, tensors))
            return self.reference(x, tensors, options)
        is_compiling = torch.compiler.is_compiling()
        signature = (self.infer_signature if is_compiling else self.get_cached_signature)(shape, options)
        ordered = signature.order_tensors(x, tensors)
        device_type = "cuda" if x.is_cuda else "cpu"
        if autocast := backend == "gpu" and torch.is_autocast_enabled(device_type):
            _apply_autocast(signature, ordered, torch.get_autocast_dtype(device_type))
        call = None if is_compiling else self._check_direct_call(signature, ordered, options, backend, autocast)
        if call is None:
            return self.registered(ordered, flatten_options(options), backend, autocast)
        with torch_private.record_function(self._profiler_name):
            if torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
                return FusedOpFunction.apply(self, call, *ordered)
            return self.launch(call, ordered)

    def launch(self, call: Call, tensors: Sequence[Tensor]) -> Tensor:
        """Run the kernels on the tensors of a checked call, or the reference if no GPU kernel applies."""
        if 0 in call.signature.output_shape:
            return _allocate_output(call, tensors)
        if call.backend == "cpu":
            out = _allocate_output(call, tensors)
            cpu.launch(self.cpu_kernel, call.signature.names, tensors, call.options, out)
            return out
        if (output := self._launch_on_gpu(call, tensors)) is not None:
            return output
        return _allocate_output(call, tensors).copy_(self.run_reference(tensors, call.options, call.autocast))

    def _bind_call(self, tensors: list[Tensor], flat_options: list[int], backend: str, autocast: bool) -> Call:
        """Check the arguments of the registered op."""
        shape, options = tensors[0].shape, unflatten_options(self.options_type, flat_options)
        if torch.SymInt in map(type, (*shape, *flat_options)):
            return self.check_call(self.infer_signature(shape, options), tensors, options, backend, autocast)
        arguments = self.get_cached_signature(shape, options), tensors, options, backend, autocast
        return self._check_direct_call(*arguments) or self.check_call(*arguments)

    def _launch_registered(self, tensors: list[Tensor], options: list[int], backend: str, autocast: bool) -> Tensor:
        return self.launch(self._bind_call(tensors, options, backend, autocast), tensors)

    def _launch_fake(self, tensors: list[Tensor], options: list[int], backend: str, autocast: bool) -> Tensor:
        return _allocate_output(self._bind_call(tensors, options, backend, autocast), tensors)

    def _save_registered(self, ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        save_context(ctx, self._bind_call(*inputs), inputs[0])

    def _differentiate_registered(self, ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        options_gradient: list[None] | None = (
            None if flatten_options(ctx.call.options) else []
        )  # as torch.library expects
        return self.backward.compute_gradients(ctx, gradient, ctx.needs_input_grad[0]), options_gradient, None, None


class FusedOpFunction(torch.autograd.Function):
    """An op and its backward pass, without the dispatcher."""

    @staticmethod
    def forward(ctx: Any, op: Op[Any], call: Call, *tensors: Tensor) -> Tensor:
        ctx.op = op
        save_context(ctx, call, tensors)
        return op.launch(call, tensors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.op.backward.compute_gradients(ctx, gradient, ctx.needs_input_grad[2:])


def _apply_autocast(signature: OpSignature, tensors: list[Tensor], dtype: torch.dtype) -> None:
    """Convert the features in `tensors`. Kernels convert parameters of one dtype as they read them, with no launch."""
    for i in range(signature.feature_count):
        tensors[i] = tensors[i].to(dtype)
    parameters = tensors[signature.image_count :]
    if len({parameter.dtype for parameter in parameters}) > 1:
        tensors[signature.image_count :] = [parameter.float() for parameter in parameters]


def _allocate_output(call: Call, tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].new_empty(call.signature.output_shape, dtype=call.output_dtype)

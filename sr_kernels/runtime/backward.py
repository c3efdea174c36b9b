"""The backward pass of an op, which is a registered op too so that torch.compile keeps it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from ..autodiff.compiler import compile_gradient
from ..autodiff.ir import Program
from . import cpu, dispatch, gpu, kernel_sets, kernel_validation, torch_private
from .definition import Call, OpDefinition
from .routing import route_call
from .signature import OpSignature, Shape, flatten_options

ProgramRunner = Callable[[Program, Sequence[Tensor], Tensor, Sequence[Tensor]], None]

_VALIDATION_SIZE = (23, 25)


def save_context(ctx: Any, call: Call, tensors: Sequence[Tensor]) -> None:
    """Store on `ctx` what `Backward.compute_gradients` reads."""
    ctx.call = call
    ctx.requested_backend = dispatch.get_requested_backend()  # on CUDA, another thread runs the backward pass
    ctx.save_for_backward(*tensors)


class Backward:
    """The registered op returns the gradient of each image that needs one, then one flat gradient of all parameters.

    `bind_call(tensors, flat_options, backend, autocast)` converts the arguments of a registered op to a `Call`.
    """

    def __init__(self, op: OpDefinition[Any], library: torch.library.Library, bind_call: Callable[..., Call]) -> None:
        self._op, self._bind_call, name = op, bind_call, f"{op.name}_backward"
        self._profiler_name = f"sr_kernels::{name}"
        self.get_program = lru_cache(maxsize=64)(self._compile_program)
        library.define(
            f"{name}(Tensor gradient, Tensor[] tensors, SymInt[] options, bool[] needs_input_grad, str backend, "
            "bool autocast) -> Tensor[]"
        )
        library.impl(name, self._launch_registered, "CompositeExplicitAutograd")
        self.registered = getattr(torch.ops.sr_kernels, name).default
        torch.library.register_fake(self.registered, self._launch_fake, lib=library)

    def compute_gradients(self, ctx: Any, gradient: Tensor, needs_input_grad: Sequence[bool]) -> list[Tensor | None]:
        """Return the gradient of each tensor that `save_context` saved, or None where it is not needed."""
        call, tensors = ctx.call, list(ctx.saved_tensors)
        route = route_call([gradient, *tensors], is_backward=True)
        if torch.is_grad_enabled() or route == "decompose":
            gradients = iter(
                self.compute_reference_gradients(gradient, tensors, call.options, needs_input_grad, call.autocast)
            )
            return [next(gradients) if is_needed else None for is_needed in needs_input_grad]
        with dispatch.use_backend(ctx.requested_backend):
            if route == "dispatcher":
                options = flatten_options(call.options)
                results = self.registered(
                    gradient, tensors, options, list(needs_input_grad), call.backend, call.autocast
                )
            else:
                with torch_private.record_function(self._profiler_name):
                    results = self._launch(call, gradient, tensors, needs_input_grad)
        return _unflatten_gradients(call.signature, results, tensors, needs_input_grad)

    def compute_reference_gradients(
        self,
        gradient: Tensor,
        tensors: Sequence[Tensor],
        options: Any,
        needs_input_grad: Sequence[bool],
        autocast: bool = False,
    ) -> Sequence[Tensor]:
        """Return the needed gradients by autograd on the reference, even inside a registered op."""
        create_graph = torch.is_grad_enabled()
        with torch_private.enable_autograd_dispatch(), torch.enable_grad():
            # Aliases stop the derivative at this op, where one input was computed from another.
            aliases = [tensor.view_as(tensor) for tensor in tensors]
            output = self._op.run_reference(aliases, options, autocast)
            inputs_requiring_grad = list(compress(aliases, needs_input_grad))
            return torch.autograd.grad(output, inputs_requiring_grad, gradient, create_graph=create_graph)

    def _launch(
        self, call: Call, gradient: Tensor, tensors: Sequence[Tensor], needs_input_grad: Sequence[bool]
    ) -> list[Tensor]:
        signature, options = call.signature, call.options
        if not gradient.numel():
            return [result.zero_() for result in _allocate_gradients(signature, tensors, needs_input_grad)]
        if call.backend == "cpu":
            return self._run_program(cpu.run_backward, signature, gradient, tensors, options, needs_input_grad)
        if self._validate_triton_kernels(call, tensors, needs_input_grad):
            run = kernel_sets.run_triton_backward
            return self._run_program(run, signature, gradient, tensors, options, needs_input_grad)
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        gradients = self.compute_reference_gradients(gradient, leaves, options, [True] * len(leaves), call.autocast)
        copies = [tensor.clone(memory_format=torch.contiguous_format) for tensor in gradients]
        image_gradients = compress(copies[: signature.image_count], needs_input_grad)
        return [*image_gradients, torch_private.flatten_tensors(copies[signature.image_count :])]

    def _launch_registered(
        self, gradient: Tensor, tensors: list[Tensor], options: list[int], needs_input_grad: list[bool], *settings: Any
    ) -> list[Tensor]:
        return self._launch(self._bind_call(tensors, options, *settings), gradient, tensors, needs_input_grad)

    def _launch_fake(
        self, gradient: Tensor, tensors: list[Tensor], options: list[int], needs_input_grad: list[bool], *settings: Any
    ) -> list[Tensor]:
        return _allocate_gradients(self._bind_call(tensors, options, *settings).signature, tensors, needs_input_grad)

    def _run_program(
        self,
        run: ProgramRunner,
        signature: OpSignature,
        gradient: Tensor,
        tensors: Sequence[Tensor],
        options: Any,
        needs_input_grad: Sequence[bool],
    ) -> list[Tensor]:
        results, image_count = _allocate_gradients(signature, tensors, needs_input_grad), signature.image_count
        program = self.get_program((1, *tensors[0].shape[1:]), options, tuple(needs_input_grad))
        inputs = [*tensors[:image_count], self._op.backward_output_transform(gradient, options)]
        run(program, inputs, torch_private.flatten_tensors(tensors[image_count:]), results)
        image_names = compress(signature.names[:image_count], needs_input_grad)
        self._op.accumulate_skip_gradients(gradient, options, dict(zip(image_names, results[:-1], strict=True)))
        return results

    def _compile_program(self, shape: Shape, options: Any, needs_input_grad: tuple[bool, ...]) -> Program:
        signature = self._op.infer_signature(shape, options)
        images = {"x": shape} | {name: signature.shapes[name] for name in signature.names[1 : signature.image_count]}
        return compile_gradient(self._op.forward_core, images, signature.parameters, [options], needs_input_grad)

    def _validate_triton_kernels(self, call: Call, tensors: Sequence[Tensor], needs_input_grad: Sequence[bool]) -> bool:
        x = tensors[0]
        if reason := gpu.get_triton_unavailable_reason(x.device):
            dispatch.warn_or_raise_on_fallback(f"the backward kernels need Triton: {reason}")
            return False
        variant = gpu.allows_tf32(x), tuple(needs_input_grad)
        key = kernel_validation.create_validation_key(self._op, "Triton backward", call, tensors, variant)
        return kernel_validation.validate_once(key, x, self._measure_triton_error, call, tensors, needs_input_grad)

    def _measure_triton_error(self, call: Call, tensors: Sequence[Tensor], needs_input_grad: Sequence[bool]) -> float:
        signature, inputs, options = kernel_validation.create_validation_inputs(
            self._op, call, tensors, _VALIDATION_SIZE, for_gradient=True
        )
        generator = torch.Generator().manual_seed(1)
        gradient = kernel_validation.sample_tensor(signature.output_shape, False, generator).to(call.output_dtype)
        leaves = [tensor.double().requires_grad_() for tensor in inputs]
        expected = self.compute_reference_gradients(gradient.double(), leaves, options, needs_input_grad)

        device, run = tensors[0].device, kernel_sets.run_triton_backward
        inputs = [tensor.to(device) for tensor in inputs]
        results = self._run_program(run, signature, gradient.to(device), inputs, options, needs_input_grad)
        actual = [t for t in _unflatten_gradients(signature, results, inputs, needs_input_grad) if t is not None]

        errors = torch.stack([(a.cpu() - e).abs().max() for a, e in zip(actual, expected, strict=True)])
        magnitudes = torch.stack([tensor.abs().max() for tensor in expected])
        # The gradient of a short parameter may be a sum that cancels, so none counts as under a tenth of the largest.
        parameter_magnitudes = magnitudes[sum(needs_input_grad[: signature.image_count]) :]
        if len(parameter_magnitudes):
            parameter_magnitudes.clamp_(min=parameter_magnitudes.max() / 10)
        return float((errors / magnitudes).max())


def _allocate_gradients(
    signature: OpSignature, tensors: Sequence[Tensor], needs_input_grad: Sequence[bool]
) -> list[Tensor]:
    images, parameters = tensors[: signature.image_count], tensors[signature.image_count :]
    image_gradients = [image.new_empty(image.shape) for image in compress(images, needs_input_grad)]
    return [*image_gradients, parameters[-1].new_empty(sum(map(Tensor.numel, parameters)))]


def _unflatten_gradients(
    signature: OpSignature, results: Sequence[Tensor], tensors: Sequence[Tensor], needs_input_grad: Sequence[bool]
) -> list[Tensor | None]:
    """Convert the results of the registered op to one gradient, or None, for each of `tensors`."""
    image_count, remaining, flat = signature.image_count, iter(results), results[-1]
    parameters = tensors[image_count:]
    views = list(map(Tensor.view_as, flat.split_with_sizes([tensor.numel() for tensor in parameters]), parameters))
    # Views would share the version counter of `flat`, and each would be serialized with all of it.
    copies = list(map(Tensor.clone, views)) if flat.is_cpu else torch._foreach_mul(views, 1)  # one launch
    return [
        *[next(remaining) if is_needed else None for is_needed in needs_input_grad[:image_count]],
        *[copy if is_needed else None for copy, is_needed in zip(copies, needs_input_grad[image_count:], strict=True)],
    ]

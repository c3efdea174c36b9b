"""First-use validation: GPU kernels are compared with the float64 reference, since not every GPU can be tested."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import dispatch, gpu
from .definition import Call, OpDefinition
from .kernel_sets import KernelSet
from .signature import OpSignature

# Of the largest error over the largest value. Rounding stays under a third of these; a wrong tap or mask gives 0.1.
TOLERANCES = {torch.float32: 5e-5, torch.float16: 1e-2, torch.bfloat16: 6e-2}
PARAMETER_GAIN = 0.7  # of a random layer


class ValidationKey(NamedTuple):
    """Identifies the compiled kernels of a call."""

    op_name: str
    language: str
    device: torch.device
    compute_dtype: torch.dtype
    configuration: Hashable


validation_cache: dict[ValidationKey, str | None] = {}  # the failure message, or None for kernels that passed


def select_kernel_set(
    op: OpDefinition[Any], kernel_sets: Sequence[KernelSet], call: Call, tensors: Sequence[Tensor]
) -> KernelSet | None:
    """Return the first of `kernel_sets` that supports the call and passes validation, or None.

    A declared limit passes to the next set in silence. A failed validation, or no set being left, warns once or
    raises: see `dispatch.warn_or_raise_on_fallback`.
    """
    x, options = tensors[0], call.options
    dtype, reasons, has_failed = op.get_compute_dtype(x, options), [], False
    for kernel_set in kernel_sets:
        reason = kernel_set.get_unavailable_reason(x.device, dtype)
        if reason := reason or kernel_set.get_unsupported_reason(x.shape, options):
            reasons.append(reason)
            continue
        variant = kernel_set.get_variant(tensors[: call.signature.image_count])
        key = create_validation_key(op, kernel_set.language, call, tensors, variant)
        if validate_once(key, x, _measure_forward_error, op, kernel_set, call, tensors):
            return kernel_set
        has_failed = True
    if not has_failed:
        dispatch.warn_or_raise_on_fallback(f"{op.name} has no GPU kernel for this call: {'; '.join(reasons)}")
    return None


def create_validation_key(
    op: OpDefinition[Any], language: str, call: Call, tensors: Sequence[Tensor], variant: Hashable
) -> ValidationKey:
    x = tensors[0]
    dtypes = x.dtype, tensors[1].dtype, tensors[-1].dtype
    configuration = x.shape[1], dtypes, op.get_validation_options(call.options, 0), variant
    return ValidationKey(op.name, language, x.device, op.get_compute_dtype(x, call.options), configuration)


def validate_once(key: ValidationKey, x: Tensor, measure_error: Callable[..., float], *arguments: object) -> bool:
    """Return True if `measure_error(*arguments)` is within tolerance, else warn or raise. The result is cached."""
    if key not in validation_cache:
        if x.is_cuda and torch.cuda.is_current_stream_capturing():
            dispatch.warn_or_raise_on_fallback(
                f"{key.op_name} cannot be validated during CUDA graph capture; run it once before the capture"
            )
            return False
        tolerance = TOLERANCES[key.compute_dtype]
        if key.compute_dtype == torch.float32 and gpu.allows_tf32(x):
            tolerance = TOLERANCES[torch.float16]
        validation_cache[key] = _validate(key, tolerance, measure_error, arguments)
    if failure := validation_cache[key]:
        dispatch.warn_or_raise_on_fallback(failure)
    return not failure


def _validate(
    key: ValidationKey, tolerance: float, measure_error: Callable[..., float], arguments: Sequence[object]
) -> str | None:
    try:
        error = measure_error(*arguments)
    except torch.OutOfMemoryError:
        raise
    except Exception as exception:  # each compiler and driver has its own exception types
        cause = describe_root_cause(exception)
    else:
        if error <= tolerance:
            return None
        cause = f"max relative error {error:.1e} exceeds tolerance {tolerance:.1e}"
    subject = f"{key.op_name}: {key.language} kernel"
    return f"{subject} failed validation on {key.device} with dtype={key.compute_dtype}: {cause}"


def describe_root_cause(exception: BaseException) -> str:
    """Return the type and message of the innermost exception in the chain, on one line."""
    chain = [exception]
    while True:
        last = chain[-1]
        cause = last.__cause__ if last.__suppress_context__ else last.__context__
        if cause is None or cause in chain:
            return " ".join([f"{type(last).__name__}:", *str(last).split()])
        chain.append(cause)


def _measure_forward_error(
    op: OpDefinition[Any], kernel_set: KernelSet, call: Call, tensors: Sequence[Tensor]
) -> float:
    x = tensors[0]
    signature, inputs, options = create_validation_inputs(op, call, tensors, kernel_set.get_validation_size(x))
    expected = op.run_reference([tensor.double() for tensor in inputs], options)
    inputs = [tensor.to(x.device) for tensor in inputs]
    for i in range(signature.image_count):
        inputs[i] = kernel_set.arrange_like(inputs[i], tensors[i])
    out = torch.full(signature.output_shape, math.nan, dtype=call.output_dtype, device=x.device)
    kernel_set.launch(signature, inputs, options, out)
    return float((out.cpu() - expected).abs().max() / expected.abs().max())


def create_validation_inputs(
    op: OpDefinition[Any], call: Call, tensors: Sequence[Tensor], size: tuple[int, int], for_gradient: bool = False
) -> tuple[OpSignature, list[Tensor], Any]:
    """Return the signature, random CPU tensors and options of a call like `call` on two images of `size`."""
    shape, options = (2, tensors[0].shape[1], *size), op.get_validation_options(call.options, size[0])
    signature, originals = op.infer_signature(shape, options), call.signature.name_tensors(tensors)
    generator, inputs = torch.Generator().manual_seed(0), []
    for name, tensor_shape in {"x": shape, **signature.shapes}.items():
        values = sample_tensor(tensor_shape, name in signature.parameters, generator)
        inputs.append(op.adjust_validation_input(name, values, for_gradient).to(originals[name].dtype))
    return signature, inputs, options


def sample_tensor(shape: Sequence[int], is_parameter: bool, generator: torch.Generator) -> Tensor:
    """Return normally distributed CPU values. A parameter is scaled by its fan-in, to keep activations near 1."""
    values = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
    return PARAMETER_GAIN * values / math.sqrt(math.prod(shape[1:])) if is_parameter else values

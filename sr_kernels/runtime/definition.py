"""The backend-independent definition of an op: its signature, dtype rules, reference and validation inputs."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Generic, NamedTuple

import torch
from torch import Tensor

from .signature import NamedTensors, OpSignature, OptionsT, Shape


class Call(NamedTuple):
    """Everything about a call except its tensors, which have been checked against `signature`."""

    signature: OpSignature
    options: Any
    backend: str
    autocast: bool
    output_dtype: torch.dtype
    strided_parameter_indices: tuple[int, ...]  # of the parameters that are not contiguous, among all tensors


class OpDefinition(Generic[OptionsT]):
    """A function of an NCHW tensor `x`, further tensors by name, and a NamedTuple of options.

    `infer_signature(x.shape, options)` returns the tensors' names and shapes, or raises ValueError for invalid
    options. `reference(x, tensors, options)` is the specification. An op overrides the methods whose defaults do not
    apply to it.
    """

    def __init__(
        self,
        name: str,
        infer_signature: Callable[[Shape, OptionsT], OpSignature],
        reference: Callable[[Tensor, NamedTensors, OptionsT], Tensor],
    ) -> None:
        self.name = name
        self.infer_signature = infer_signature
        self.reference = reference
        self.get_cached_signature = lru_cache(maxsize=64)(infer_signature)

    # Dtype rules

    def get_compute_dtype(self, x: Tensor, options: OptionsT) -> torch.dtype:
        """Return the dtype of the op's feature maps, which selects its kernels and their tolerance."""
        return x.dtype

    def get_auxiliary_dtype(self, tensor: Tensor, parameter_dtype: torch.dtype, autocast: bool) -> torch.dtype:
        """Return the dtype that the auxiliary input `tensor` must have."""
        return parameter_dtype

    def get_output_dtype(self, tensors: NamedTensors, options: OptionsT) -> torch.dtype:
        return tensors["x"].dtype

    # The backward pass

    def forward_core(self, x: Tensor, tensors: NamedTensors, options: OptionsT) -> Tensor:
        """Compute what the backward kernels differentiate: the reference without a final shuffle, crop or skip."""
        return self.reference(x, tensors, options)

    def backward_output_transform(self, gradient: Tensor, options: OptionsT) -> Tensor:
        """Convert the gradient of the op's output to the gradient of the output of `forward_core`."""
        return gradient

    def accumulate_skip_gradients(self, gradient: Tensor, options: OptionsT, image_gradients: NamedTensors) -> None:
        """Add, in place, the terms that bypass `forward_core`. `image_gradients` holds only the required ones."""

    # First-use validation

    def get_validation_options(self, options: OptionsT, height: int) -> OptionsT:
        """Return options that run the same compiled kernels as `options`, on a whole image of `height` rows."""
        return options

    def adjust_validation_input(self, name: str, values: Tensor, for_gradient: bool) -> Tensor:
        """Map the random `values` of the tensor `name` to values for which the op is well conditioned."""
        return values

    # Shared by all ops

    def run_reference(self, tensors: Sequence[Tensor], options: OptionsT, autocast: bool = False) -> Tensor:
        """Run the reference on tensors in signature order, with autocast set explicitly."""
        x = tensors[0]
        named_tensors = self.infer_signature(x.shape, options).name_tensors(tensors)
        with torch.autocast(x.device.type, self.get_compute_dtype(x, options) if autocast else None, autocast):
            return self.reference(x, named_tensors, options)

    def check_shapes(self, signature: OpSignature, tensors: Sequence[Tensor]) -> None:
        for (name, shape), tensor in zip(signature.shapes.items(), tensors[1:], strict=True):
            if tensor.shape != shape:
                raise ValueError(f"{self.name}: {name} must have shape {shape}, but has {tuple(tensor.shape)}")

    def check_call(
        self, signature: OpSignature, tensors: Sequence[Tensor], options: OptionsT, backend: str, autocast: bool
    ) -> Call:
        """Raise unless the shapes, dtypes and devices of `tensors` are safe for a kernel to read."""
        self.check_shapes(signature, tensors)
        x, feature_count, image_count = tensors[0], signature.feature_count, signature.image_count
        device, parameter_dtype = x.device, tensors[-1].dtype if autocast else x.dtype
        expected_dtypes = [
            *[x.dtype] * feature_count,
            *[self.get_auxiliary_dtype(t, parameter_dtype, autocast) for t in tensors[feature_count:image_count]],
            *[parameter_dtype] * len(signature.parameters),
        ]
        for name, tensor, expected_dtype in zip(signature.names, tensors, expected_dtypes, strict=True):
            if tensor.dtype != expected_dtype or tensor.device != device:
                actual = f"{tensor.dtype} on {tensor.device}"
                raise RuntimeError(f"{self.name}: expected {expected_dtype} on {device}, but {name} is {actual}")
        output_dtype = self.get_output_dtype(signature.name_tensors(tensors), options)
        strided = tuple(i for i in range(image_count, len(tensors)) if not tensors[i].is_contiguous())
        return Call(signature, options, backend, autocast, output_dtype, strided)

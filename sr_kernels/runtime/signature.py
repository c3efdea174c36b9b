"""The named arguments of an op, and the flat integer form of its options at the torch.library and C++ boundaries."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from torch import Tensor

Shape = tuple[int, ...]
Shapes = dict[str, Shape]
NamedTensors = Mapping[str, Tensor]
OptionalTensors = Mapping[str, Tensor | None]  # a bias may be None

# A NamedTuple whose fields are integers, flags, such NamedTuples, or at most one variable-length tuple of them.
OptionsT = TypeVar("OptionsT", bound=tuple[Any, ...])


class OpSignature:
    """The names and shapes of an op's tensors, for one input shape and one set of options.

    Kernels receive `x`, then `features`, `auxiliary_inputs` and `parameters`. All but the parameters have a batch
    dimension, and are called images. `features` have the dtype of `x`, and autocast converts them together with it.
    `auxiliary_inputs` have the dtype that the op's `get_auxiliary_dtype` returns.
    """

    def __init__(
        self,
        output_shape: Shape,
        parameters: Shapes,
        features: Shapes | None = None,
        auxiliary_inputs: Shapes | None = None,
    ) -> None:
        self.output_shape = output_shape
        self.parameters = parameters
        self.shapes = {**(features or {}), **(auxiliary_inputs or {}), **parameters}  # of the tensors after x
        self.names = ("x", *self.shapes)
        self.feature_count = 1 + len(features or {})  # including x
        self.image_count = len(self.names) - len(parameters)  # including x

    def order_tensors(self, x: Tensor, tensors: NamedTensors) -> list[Tensor]:
        """Return the tensors in the order of `names`. Other entries of `tensors` are ignored."""
        return [x, *[tensors[name] for name in self.shapes]]

    def name_tensors(self, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
        return dict(zip(self.names, tensors, strict=True))


def fill_absent_biases(tensors: OptionalTensors) -> NamedTensors:
    """Replace each bias that is None with zeros. The weight of "NAMEbias" is "NAMEweight"."""
    zeros = {}
    for name in [name for name, tensor in tensors.items() if tensor is None]:
        weight = tensors.get(name.removesuffix("bias") + "weight") if name.endswith("bias") else None
        if weight is None:
            raise TypeError(f"{name} must be a tensor, but is None; only the bias of a weight is optional")
        zeros[name] = weight.new_zeros(weight.shape[0])
    filled: Any = {**tensors, **zeros} if zeros else tensors
    return filled


def flatten_options(options: tuple[Any, ...]) -> list[int]:
    """Return the fields of `options` as integers, depth first."""
    integers = []
    for value in options:
        if isinstance(value, tuple):
            integers += flatten_options(value)
        else:
            integers.append(int(value) if isinstance(value, bool) else value)
    return integers


def iter_option_names(options: tuple[Any, ...], prefix: str = "") -> Iterator[str]:
    """Yield the name of each integer of `flatten_options(options)`, such as "branches.0.dilation"."""
    for field, value in zip(getattr(options, "_fields", range(len(options))), options, strict=True):
        if isinstance(value, tuple):
            yield from iter_option_names(value, f"{prefix}{field}.")
        else:
            yield f"{prefix}{field}"


def unflatten_options(options_type: type[OptionsT], integers: Sequence[int]) -> OptionsT:
    """Invert `flatten_options`."""
    remaining = iter(integers)
    variable_integer_count = len(integers) - _count_integers(options_type)

    def read_value(value_type: Any) -> Any:
        if value_type in (int, bool):
            return next(remaining) if value_type is int else bool(next(remaining))
        if get_origin(value_type) is tuple:
            item_type = get_args(value_type)[0]
            return tuple(read_value(item_type) for _ in range(variable_integer_count // _count_integers(item_type)))
        return value_type(*map(read_value, _get_field_types(value_type)))

    options = read_value(options_type) if variable_integer_count >= 0 else None
    if options is None or list(remaining):
        raise ValueError(f"{list(integers)} does not match the fields of {options_type.__qualname__}")
    return options


@cache
def _get_field_types(options_type: Any) -> tuple[Any, ...]:
    return tuple(get_type_hints(options_type).values())


@cache
def _count_integers(value_type: Any) -> int:
    """Count the integers of a flattened value, except those of a variable-length tuple."""
    if value_type in (int, bool):
        return 1
    return 0 if get_origin(value_type) is tuple else sum(map(_count_integers, _get_field_types(value_type)))

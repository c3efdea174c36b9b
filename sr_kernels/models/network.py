"""The base class of the networks."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..ops.bicubic import bicubic
from ..runtime import dispatch

SCALES = (2, 3, 4)

Option = bool | str


class Network(nn.Module):
    """Maps RGB in [0, 1], (N, 3, H, W) or (3, H, W), to an image `scale` times as large."""

    DETECTION_KEY: ClassVar[
        str
    ]  # a state-dict key that distinguishes it from the networks that load_model tries after it
    OPTIONS: ClassVar[Mapping[str, tuple[Option, ...]]] = {}  # the ablations and their values, the default first
    PEAK_LIVE_FEATURE_MAPS: ClassVar[Mapping[str, int]]  # by backend
    UNFUSED_OPTIONS: ClassVar[frozenset[str]] = frozenset()  # the options with which blocks run layer by layer
    head: nn.Conv2d
    upsample: nn.Conv2d

    def __init__(self, scale: int, options: Mapping[str, Option]) -> None:
        super().__init__()
        if scale not in SCALES:
            raise ValueError(f"scale must be one of {SCALES}, but is {scale!r}")
        self.scale = scale
        self.options = {name: values[0] for name, values in self.OPTIONS.items()}
        for name, value in options.items():
            if name not in self.OPTIONS:
                known = ", ".join(self.OPTIONS) or "none"
                raise ValueError(f"{type(self).__name__} has no option {name!r}; besides its sizes it has {known}")
            if value not in self.OPTIONS[name]:
                raise ValueError(f"{name} must be one of {self.OPTIONS[name]}, but is {value!r}")
        self.ablated = {name for name, value in options.items() if value != self.options[name]}
        for name in sorted(self.ablated):
            self.options[name] = self.OPTIONS[name][self.OPTIONS[name].index(options[name])]
            # A key for each, because other loaders pass on a file's tensors and not its metadata.
            self.register_buffer(_get_option_key(name, self.options[name]), torch.ones(1))

    def reset_parameters(self) -> None:
        """Initialize the buffers that record ablations. As in torch.nn, a submodule resets its own parameters."""
        for name in self.ablated:
            nn.init.ones_(self.get_buffer(_get_option_key(name, self.options[name])))

    def forward(self, x: Tensor) -> Tensor:
        y = self._upscale(_to_batch(x))
        return y if x.dim() == 4 else y[0]

    def outputs(self, x: Tensor) -> list[Tensor]:
        """Return every output image that a training loss should see. The last is what `forward` returns."""
        return [y if x.dim() == 4 else y[0] for y in self._upscale_for_loss(_to_batch(x))]

    def iter_output_strips(self, x: Tensor) -> Iterator[Tensor] | None:
        """Yield the output of a batch from top to bottom. Return None if that would save no memory or not be exact."""
        return None

    def estimate_peak_bytes(self, width: int, height: int) -> int:
        """Estimate the peak memory for one image, which runs in strips where possible."""
        backend, feature_bytes, output_bytes = self._get_bytes_per_pixel()
        return (
            width
            * height
            * (self.PEAK_LIVE_FEATURE_MAPS[backend] * feature_bytes + output_bytes * (1 if backend == "cpu" else 2))
        )

    def _get_bytes_per_pixel(self) -> tuple[str, int, int]:
        """Return the backend that will run, and the bytes of one feature map and of the output per input pixel."""
        weight = next(self.parameters())
        channel_counts = [layer.in_channels for layer in self.upsample.modules() if isinstance(layer, nn.Conv2d)]
        backend = "reference" if self.ablated & self.UNFUSED_OPTIONS else dispatch.select_backend(weight)
        return (
            backend,
            max(channel_counts, default=0) * weight.element_size(),
            3 * self.scale**2 * weight.element_size(),
        )

    @classmethod
    def create_meta_model(cls, state: Mapping[str, Tensor]) -> Self:
        """Create a model without storage, of the size that `state` implies. Raises KeyError if a key is missing."""
        options = {name: v for name, values in cls.OPTIONS.items() for v in values if _get_option_key(name, v) in state}
        arguments: dict[str, Any] = {**cls._infer_sizes(state), **options}
        with torch.device("meta"), _SkipInitializers():
            return cls(round((len(state["upsample.bias"]) / 3) ** 0.5), **arguments)

    def _add_bicubic_skip(self, y: Tensor, x: Tensor) -> Tensor:
        return y + bicubic(x, self.scale) if self.options["bicubic_skip"] else y

    def _upscale(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _upscale_for_loss(self, x: Tensor) -> list[Tensor]:
        return [self._upscale(x)]

    @staticmethod
    def _infer_sizes(state: Mapping[str, Tensor]) -> dict[str, int]:
        raise NotImplementedError


class _SkipInitializers(TorchFunctionMode):
    """On the meta device they set nothing, but import SymPy, which takes half as long as importing torch."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return None if getattr(function, "__module__", "") == nn.init.__name__ else function(*args, **kwargs or {})


def _get_option_key(name: str, value: Option) -> str:
    return f"option_{name}_is_{str(value).lower()}"


def _to_batch(x: Tensor) -> Tensor:
    if x.dim() not in (3, 4) or x.shape[-3] != 3:
        raise ValueError(f"expected an image of shape (N, 3, H, W) or (3, H, W), but got {tuple(x.shape)}")
    return x if x.dim() == 4 else x[None]


def create_conv3x3(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1)


def count_blocks(state: Mapping[str, Tensor], name: str) -> int:
    return len({key.split(".")[1] for key in state if key.startswith(f"{name}.")})

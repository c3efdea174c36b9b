"""What the ops' CUDA plans share: limits, tile geometry, intermediate tensors, and weight packing."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ...runtime.cuda import PlanBuilder, Pointer, TensorSpec, get_vector_width
from ...runtime.cuda.plan import MAX_GRID, WORKSPACE_SLOT
from ...runtime.cuda.sources import Definitions
from ...runtime.signature import Shape

Specs = Mapping[str, TensorSpec]
Weights = Mapping[str, Pointer]  # packed, by their names in a kernel's `Arguments::weights`
ChannelMajor = Mapping[str, Pointer]  # a ChannelMajorTensor of csrc/cuda/primitives/channel_major_tile.cuh

MAX_CHANNELS = 128
TYPE_NAMES = {torch.float16: "Float16", torch.bfloat16: "BFloat16", torch.float32: "float"}

_TILE_WIDTH, _WARPS = 16, 4  # a matrix instruction's rows, and one warp for each side of a halo
_MAX_HEIGHT = _WARPS * MAX_GRID[1]
_STRIDE_NAMES = ("image_stride", "channel_stride", "row_stride", "column_stride")


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def pad_channels(channel_count: int) -> int:
    return 16 * ceil_div(channel_count, 16)


def get_exceeded_limit(shape: Shape, *channel_counts: int) -> str | None:
    """Return which limit of the grid `shape` exceeds, or which of `channel_counts` does not fit in a tile."""
    if (channel_count := max(channel_counts, default=0)) > MAX_CHANNELS:
        return f"the CUDA kernels take at most {MAX_CHANNELS} channels, got {channel_count}"
    if shape[0] > MAX_GRID[2] or shape[2] > _MAX_HEIGHT:
        return f"the CUDA kernels take at most {MAX_GRID[2]} images of {_MAX_HEIGHT} rows, got shape {tuple(shape)}"
    return None


def is_padded(tensor: TensorSpec) -> bool:
    """Return True for a FeatureBuffer's view, whose padding channels are zeros. Every other output is contiguous."""
    return tensor.pointer.slot == WORKSPACE_SLOT


def get_input_layout(x: TensorSpec) -> dict[str, int | str]:
    """Return the definition that tells a kernel how to read `x`."""
    return {"X_VECTOR_WIDTH": "kPaddedLayout" if is_padded(x) else get_vector_width(x)}


def get_parameters(tensors: Specs) -> dict[str, Pointer]:
    """Return the parameters' addresses. Parameters are the tensors whose names end in "weight" or "bias"."""
    return {f"{name}.data": spec.pointer for name, spec in tensors.items() if name.endswith(("weight", "bias"))}


class FeatureBuffer(NamedTuple):
    """Two views of one intermediate feature map's memory."""

    channels_last: TensorSpec  # with padded channels
    channel_major: ChannelMajor


class Planner:
    """Adds launches on images of one size, whose feature maps have `channel_count` channels of `dtype`.

    `tile_channels` is the widest layer's channel count, if that is larger.
    """

    def __init__(
        self,
        builder: PlanBuilder,
        tensors: Specs,
        *,
        channel_count: int | None = None,
        tile_channels: int = 0,
        dtype: torch.dtype | None = None,
    ) -> None:
        x = tensors["x"]
        self.builder = builder
        self.batch_size, _, self.height, self.width = x.shape
        self.size = {"height": self.height, "width": self.width}
        self.channel_count = channel_count or x.shape[1]
        self.dtype = dtype or x.dtype
        self.parameter_type = TYPE_NAMES[[*tensors.values()][-1].dtype]

        # Two rows of over 96 channels would take more than a GeForce's 99 KB of shared memory.
        rows_per_warp = 2 if max(self.channel_count, tile_channels) <= 96 else 1
        self.tile_size = {"height": _WARPS * rows_per_warp, "width": _TILE_WIDTH}
        self.tile_grid = (ceil_div(self.width, _TILE_WIDTH), ceil_div(self.height, _WARPS * rows_per_warp))
        self._definitions: Definitions = {
            "ELEMENT": TYPE_NAMES[self.dtype],
            "PARAMETER": "float",  # so that kernels which read no parameter are the same under autocast
            "CHANNELS": self.channel_count,
            "ROWS_PER_WARP": rows_per_warp,
            "TILE_WIDTH": _TILE_WIDTH,
            "WARPS": _WARPS,
        }

    def allocate_features(self) -> FeatureBuffer:
        padded = pad_channels(self.channel_count)
        shape = (self.batch_size, self.channel_count, self.height, self.width)
        strides = (self.height * self.width * padded, 1, self.width * padded, padded)
        padded_bytes = 2 * self.batch_size * strides[0]
        channel_major_bytes = (
            2 * self.batch_size * self.channel_count * 128 * ceil_div(self.height, 8) * self.tile_grid[0]
        )
        pointer = self.builder.allocate(max(padded_bytes, channel_major_bytes))
        channels_last = TensorSpec(pointer.slice(0, padded_bytes), shape, strides, self.dtype, 16)
        return FeatureBuffer(channels_last, {"data": pointer.slice(0, channel_major_bytes)})

    def launch(
        self, name: str, definitions: Definitions, grid: Sequence[int] | None = None, /, **arguments: Any
    ) -> None:
        """Launch `grid` blocks for each image, by default one for each tile. `arguments` may be nested."""
        fields = dict(_flatten_arguments({"size": self.size, **arguments}))
        grid = (*(grid or self.tile_grid), self.batch_size)
        self.builder.launch(name, {**self._definitions, **definitions}, grid, fields)

    def launch_pack(self, name: str, definitions: Definitions, row_count: int = 1, /, **arguments: Any) -> None:
        # A channel's band matrices are four runs of items, and the other layers need about one more.
        grid = (5 * self.channel_count + 32, row_count)
        fields = dict(_flatten_arguments({"size": self.size, **arguments}))
        self.builder.launch(name, self._get_pack_definitions(definitions), grid, fields)

    def allocate_weights(self, name: str, definitions: Definitions, parts: Sequence[str]) -> Weights:
        """Reserve each part's packed weights, whose size the kernel `name` exports as PART_bytes."""
        constants = self.builder.get_constants(name, self._get_pack_definitions(definitions))
        return {part: self.builder.allocate(constants[f"{part}_bytes"]) for part in parts}

    def pack_weights(self, name: str, definitions: Definitions, tensors: Specs, parts: Sequence[str]) -> Weights:
        weights = self.allocate_weights(name, definitions, parts)
        self.launch_pack(name, definitions, parameters=get_parameters(tensors), weights=weights)
        return weights

    def _get_pack_definitions(self, definitions: Definitions) -> Definitions:
        return {**self._definitions, "PARAMETER": self.parameter_type, **definitions}


def _flatten_arguments(arguments: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, int | Pointer]]:
    """Yield the leaves by their C++ designators, where "blocks.0.norm1" is "blocks[0].norm1"."""
    for name, value in arguments.items():
        if isinstance(value, TensorSpec):
            # The stride of a dimension of size 1 is arbitrary, and would misalign the addresses of a halo.
            strides = [stride if size > 1 else 0 for size, stride in zip(value.shape, value.strides, strict=True)]
            value = {"data": value.pointer, **dict(zip(_STRIDE_NAMES, strides, strict=True))}
        if isinstance(value, Mapping):
            yield from _flatten_arguments(value, f"{prefix}{name}.")
        else:
            yield re.sub(r"\.(\d+)(?=\.)", r"[\1]", prefix + name), value

"""LSKA's four depthwise passes, for up to three branches at once, with each branch's gate as a second output.

Triton cannot share a tile between threads, so the passes take two launches: the local pair and the dilated pair. Each
fuses a horizontal and a vertical pass, and loads every tap through the cache.
"""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...runtime.signature import NamedTensors
from ...runtime.triton_launcher import LaunchContext, TritonKernel
from ...runtime.triton_tiles import (
    load_as_fp32,
    store_cast,
)
from .signature import Branch, Options

MAX_BRANCHES = 3
_BLOCK_PIXELS, _NUM_WARPS = 1024, 4


@triton.jit
def _convolve_separable(
    x: tl.tensor, h_weight: tl.tensor, h_bias: tl.tensor, v_weight: tl.tensor, v_bias: tl.tensor,
    gate_weight: tl.tensor, gate_bias: tl.tensor, c: tl.tensor, p: tl.tensor, pixel_count: tl.tensor, width: tl.tensor,
    KERNEL_SIZE: tl.constexpr, DILATION: tl.constexpr, HAS_GATE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Return vertical(horizontal(x)) on pixels `p` of one plane, and the square gate convolution of the same taps."""
    column = p % width
    y = tl.zeros(p.shape, tl.float32) + tl.load(v_bias + c).to(tl.float32)
    gate = tl.zeros(p.shape, tl.float32)
    if HAS_GATE:
        gate += tl.load(gate_bias + c).to(tl.float32)
    for ky in range(KERNEL_SIZE):
        row = p + (ky - KERNEL_SIZE // 2) * DILATION * width
        row_mask = (row >= 0) & (row < pixel_count)
        horizontal = tl.zeros(p.shape, tl.float32) + tl.load(h_bias + c).to(tl.float32)
        for kx in tl.static_range(KERNEL_SIZE):
            dx = (kx - KERNEL_SIZE // 2) * DILATION
            value = load_as_fp32(x + row + dx, row_mask & (column + dx >= 0) & (column + dx < width))
            horizontal += value * tl.load(h_weight + c * KERNEL_SIZE + kx).to(tl.float32)
            if HAS_GATE:
                gate += value * tl.load(gate_weight + (c * KERNEL_SIZE + ky) * KERNEL_SIZE + kx).to(tl.float32)
        y += tl.where(row_mask, horizontal, 0.0) * tl.load(v_weight + c * KERNEL_SIZE + ky).to(tl.float32)
    return y, gate


@TritonKernel
def triton_separable_conv_fwd_kernel(
    x: tl.tensor, out: tl.tensor, gate_out: tl.tensor,
    h_weight0: tl.tensor, h_bias0: tl.tensor, v_weight0: tl.tensor, v_bias0: tl.tensor,
    gate_weight0: tl.tensor, gate_bias0: tl.tensor,
    h_weight1: tl.tensor, h_bias1: tl.tensor, v_weight1: tl.tensor, v_bias1: tl.tensor,
    gate_weight1: tl.tensor, gate_bias1: tl.tensor,
    h_weight2: tl.tensor, h_bias2: tl.tensor, v_weight2: tl.tensor, v_bias2: tl.tensor,
    gate_weight2: tl.tensor, gate_bias2: tl.tensor,
    pixel_count: tl.int32, width: tl.int32, channel_count: tl.int32, channels_per_branch: tl.int32,
    KERNEL_SIZE0: tl.constexpr, DILATION0: tl.constexpr,
    KERNEL_SIZE1: tl.constexpr, DILATION1: tl.constexpr,
    KERNEL_SIZE2: tl.constexpr, DILATION2: tl.constexpr,
    HAS_GATE: tl.constexpr, BLOCK_PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    tile_count = tl.cdiv(pixel_count, BLOCK_PIXELS)
    plane, p = tl.program_id(0) // tile_count, tl.program_id(0) % tile_count * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)
    branch, c = plane % channel_count // channels_per_branch, plane % channels_per_branch
    plane_offset = plane.to(tl.int64) * pixel_count
    x += plane_offset
    if branch == 0:
        y, gate = _convolve_separable(
            x, h_weight0, h_bias0, v_weight0, v_bias0, gate_weight0, gate_bias0,
            c, p, pixel_count, width, KERNEL_SIZE0, DILATION0, HAS_GATE,
        )  # fmt: skip
    elif branch == 1:
        y, gate = _convolve_separable(
            x, h_weight1, h_bias1, v_weight1, v_bias1, gate_weight1, gate_bias1,
            c, p, pixel_count, width, KERNEL_SIZE1, DILATION1, HAS_GATE,
        )  # fmt: skip
    else:
        y, gate = _convolve_separable(
            x, h_weight2, h_bias2, v_weight2, v_bias2, gate_weight2, gate_bias2,
            c, p, pixel_count, width, KERNEL_SIZE2, DILATION2, HAS_GATE,
        )  # fmt: skip
    store_cast(out + plane_offset + p, y, p < pixel_count)
    if HAS_GATE:
        store_cast(gate_out + plane_offset + p, gate, p < pixel_count)


@cache
def _bind_pair(
    pair_name: str, branches: tuple[Branch, ...], prefix: str, gate_name: str | None
) -> tuple[dict[str, str], dict[str, int]]:
    """For the "local" or "dilated" pair, map the kernel's per-branch parameters to tensor names and to constants."""
    tensor_names: dict[str, str] = {}
    constants: dict[str, int] = {"HAS_GATE": gate_name is not None, "BLOCK_PIXELS": _BLOCK_PIXELS}
    for j in range(MAX_BRANCHES):
        # An unused branch or gate still needs valid pointers, so it aliases a layer that exists.
        index = j % len(branches)
        pair = prefix.format(index) + pair_name
        layers = {"h": f"{pair}_h", "v": f"{pair}_v", "gate": gate_name.format(index) if gate_name else f"{pair}_h"}
        for role, layer in layers.items():
            tensor_names |= {f"{role}_weight{j}": f"{layer}.weight", f"{role}_bias{j}": f"{layer}.bias"}
        branch = branches[j] if j < len(branches) else Branch(kernel_size=1, dilated_kernel_size=1, dilation=1)
        constants[f"KERNEL_SIZE{j}"] = branch.kernel_size if pair_name == "local" else branch.dilated_kernel_size
        constants[f"DILATION{j}"] = 1 if pair_name == "local" else branch.dilation
    return tensor_names, constants


def launch_branches(
    context: LaunchContext,
    x: Tensor,
    tensors: NamedTensors,
    branches: tuple[Branch, ...],
    out: Tensor,
    *,
    prefix: str,
    gate_name: str | None = None,
    gate_out: Tensor | None = None,
) -> None:
    """Apply each branch's passes to an equal slice of the channels, and with `gate_name` its gate convolution too.

    `prefix` precedes the names of the passes. In it and in `gate_name`, "{}" is replaced by the branch index.
    """
    batch_size, channel_count, height, width = x.shape
    grid_size = batch_size * channel_count * -(-height * width // _BLOCK_PIXELS)
    local = torch.empty_like(x)
    for pair_name, pair_gate_name, source, destination, gate_destination in (
        ("local", gate_name, x, local, local if gate_out is None else gate_out),
        ("dilated", None, local, out, out),
    ):
        tensor_names, constants = _bind_pair(pair_name, branches, prefix, pair_gate_name)
        triton_separable_conv_fwd_kernel(
            context, grid_size, _NUM_WARPS,
            x=source, out=destination, gate_out=gate_destination, pixel_count=height * width, width=width,
            channel_count=channel_count, channels_per_branch=channel_count // len(branches),
            **{parameter: tensors[name] for parameter, name in tensor_names.items()}, **constants,
        )  # fmt: skip


def launch(context: LaunchContext, tensors: NamedTensors, options: Options, out: Tensor) -> None:
    launch_branches(context, tensors["x"], tensors, (options,), out, prefix="")

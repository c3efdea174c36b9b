"""The transform of an HFEM, in seven launches. Names follow the equations in reference.py.

gates           shuffle attention's gate coefficients, from the statistics
esa             norm, 1x1, attention, shuffle, 1x1, GELU                    x0 -> n, x, y
separable (2)   MLSKA's depthwise passes and gate convolutions              x -> separable, gate
merge           the rest of MLSKA, RCC, residual; SGFF's norm, 1x1, GELU    separable, gate, y, n, x0 -> x1, u, v
ffn output      SGFF's gate, 1x1 and residual                               u, v, x1 -> x2
fcb             FCB and the block's residual                                x2, x0 -> out
"""

import torch
import triton.language as tl
from torch import Tensor

from ...runtime.signature import NamedTensors, Shape
from ...runtime.triton_gates import apply_gate, unshuffle_channel
from ...runtime.triton_launcher import LaunchContext, TritonKernel
from ...runtime.triton_tiles import (
    allocate_padded_nhwc,
    apply_depthwise,
    apply_gelu,
    apply_layer_norm,
    apply_linear,
    check_channel_limit,
    dot_weight_rows,
    get_tile_indices,
    index_nchw,
    index_padded_nhwc,
    load_as_fp32,
    select_tile_config,
    store_cast,
)
from ..gated_ffn.triton_kernels import compute_input_projection, launch_output_projection
from ..separable_dilated_conv.signature import Branch
from ..separable_dilated_conv.triton_kernels import MAX_BRANCHES, launch_branches
from ..shuffle_attention.triton_kernels import compute_gates
from .signature import BlockOptions, TransformOptions


@TritonKernel
def triton_hfem_esa_fwd_kernel(
    x0: tl.tensor, gates: tl.tensor,
    norm_weight: tl.tensor, norm_bias: tl.tensor,
    in_weight: tl.tensor, in_bias: tl.tensor,
    out_weight: tl.tensor, out_bias: tl.tensor,
    n_out: tl.tensor, x_out: tl.tensor, y_out: tl.tensor,
    pixel_count: tl.int32,
    CHANNELS: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    DTYPE: tl.constexpr = x0.dtype.element_ty
    image, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    c = tl.arange(0, BLOCK_CHANNELS)[None, :]
    channel_mask = c < CHANNELS
    offsets, mask = index_nchw(image, p, c, pixel_count, CHANNELS)
    nhwc_offsets, nhwc_mask = index_padded_nhwc(image, p, c, pixel_count, CHANNELS)

    n = apply_layer_norm(load_as_fp32(x0 + offsets, mask), norm_weight, norm_bias, c, CHANNELS)
    store_cast(n_out + nhwc_offsets, n, nhwc_mask)
    # A second dot, with the weight's rows in shuffled order, is cheaper than moving channels between threads.
    source_channel = unshuffle_channel(c, CHANNELS)
    shuffled = apply_linear(n, in_weight, in_bias, source_channel, channel_mask, CHANNELS, DTYPE, PRECISION)
    attention = apply_gate(shuffled, gates, image, source_channel, channel_mask, CHANNELS)
    t = apply_linear(n, in_weight, in_bias, c, channel_mask, CHANNELS, DTYPE, PRECISION)
    t += attention * t
    x = apply_gelu(apply_linear(t, out_weight, out_bias, c, channel_mask, CHANNELS, DTYPE, PRECISION))
    store_cast(x_out + offsets, x, mask)
    y = apply_gelu(apply_linear(t, out_weight, out_bias, CHANNELS + c, channel_mask, CHANNELS, DTYPE, PRECISION))
    store_cast(y_out + nhwc_offsets, y, nhwc_mask)


@TritonKernel
def triton_hfem_merge_fwd_kernel(
    separable: tl.tensor, gate: tl.tensor, n: tl.tensor, x0: tl.tensor,
    branch_weight0: tl.tensor, branch_bias0: tl.tensor,
    branch_weight1: tl.tensor, branch_bias1: tl.tensor,
    branch_weight2: tl.tensor, branch_bias2: tl.tensor,
    mix_weight: tl.tensor, mix_bias: tl.tensor,
    out_weight: tl.tensor, out_bias: tl.tensor,
    rcc_weight: tl.tensor, rcc_bias: tl.tensor,
    norm_weight: tl.tensor, norm_bias: tl.tensor,
    ffn_weight: tl.tensor, ffn_bias: tl.tensor,
    y: tl.tensor, u: tl.tensor, v: tl.tensor,
    pixel_count: tl.int32, width: tl.int32,
    CHANNELS: tl.constexpr, BRANCH_CHANNELS: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """Overwrites `y` with x1."""
    DTYPE: tl.constexpr = x0.dtype.element_ty
    image, p = get_tile_indices(pixel_count, BLOCK_PIXELS)
    c = tl.arange(0, BLOCK_CHANNELS)[None, :]
    channel_mask = c < CHANNELS
    offsets, mask = index_nchw(image, p, c, pixel_count, CHANNELS)
    nhwc_offsets, nhwc_mask = index_padded_nhwc(image, p, c, pixel_count, CHANNELS)

    # The branches' 1x1 convolutions form one block-diagonal matrix.
    branch = c // BRANCH_CHANNELS
    weight = tl.where(branch == 0, branch_weight0, tl.where(branch == 1, branch_weight1, branch_weight2))
    bias = tl.where(branch == 0, branch_bias0, tl.where(branch == 1, branch_bias1, branch_bias2))
    begin, zeros = branch * BRANCH_CHANNELS, tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    rows = weight + (c % BRANCH_CHANNELS * BRANCH_CHANNELS - begin)
    end = tl.where(channel_mask, begin + BRANCH_CHANNELS, 0)
    z = dot_weight_rows(load_as_fp32(separable + offsets, mask), rows, begin, end, zeros, DTYPE, PRECISION)
    z = (z + load_as_fp32(bias + c % BRANCH_CHANNELS, channel_mask)) * load_as_fp32(gate + offsets, mask)
    z = apply_gelu(apply_linear(z, mix_weight, mix_bias, c, channel_mask, CHANNELS, DTYPE, PRECISION))
    z *= load_as_fp32(y + nhwc_offsets, nhwc_mask)
    x1 = apply_linear(z, out_weight, out_bias, c, channel_mask, CHANNELS, DTYPE, PRECISION)
    rcc = apply_depthwise(n, rcc_weight, rcc_bias, image, p, c, pixel_count, width, CHANNELS, 3)
    x1 += rcc + load_as_fp32(x0 + offsets, mask)
    store_cast(y + nhwc_offsets, x1, nhwc_mask)
    x1 = apply_layer_norm(x1, norm_weight, norm_bias, c, CHANNELS)
    compute_input_projection(x1, ffn_weight, ffn_bias, u, v, image, p, pixel_count, CHANNELS, CHANNELS, PRECISION)


@TritonKernel
def triton_hfem_fcb_fwd_kernel(
    x2: tl.tensor, x0: tl.tensor, weight: tl.tensor, bias: tl.tensor, out: tl.tensor,
    pixel_count: tl.int32, out_pixel_count: tl.int32, halo_pixel_count: tl.int32, width: tl.int32,
    CHANNELS: tl.constexpr, BLOCK_PIXELS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """`out` omits the halo rows, which are the first `halo_pixel_count` pixels of the inputs and any at the end."""
    image, p = get_tile_indices(out_pixel_count, BLOCK_PIXELS)
    c = tl.arange(0, BLOCK_CHANNELS)[None, :]
    offsets, mask = index_nchw(image, halo_pixel_count + p, c, pixel_count, CHANNELS)
    y = apply_depthwise(x2, weight, bias, image, halo_pixel_count + p, c, pixel_count, width, CHANNELS, 3)
    y += load_as_fp32(x0 + offsets, mask)
    offsets, mask = index_nchw(image, p, c, out_pixel_count, CHANNELS)
    store_cast(out + offsets, y, mask)


def launch_transform(
    context: LaunchContext,
    tensors: NamedTensors,
    statistics: Tensor,
    branches: tuple[Branch, ...],
    out: Tensor,
    halo_top: int,
) -> None:
    x0 = tensors["x"]
    batch_size, channel_count, height, width = x0.shape
    tile, pixel_count = select_tile_config(channel_count, x0.element_size()), height * width
    grid_size, out_pixel_count = tile.get_grid_size(batch_size, pixel_count), out.shape[2] * width

    gates = compute_gates(
        context, statistics, tensors, prefix="esa.attention.", value_count=statistics.shape[1], chunk_size=1
    )
    n = allocate_padded_nhwc(x0, channel_count)
    x, y = torch.empty_like(x0), torch.empty_like(n)
    triton_hfem_esa_fwd_kernel(
        context, grid_size, tile.num_warps,
        x0=x0, gates=gates,
        norm_weight=tensors["norm1.weight"], norm_bias=tensors["norm1.bias"],
        in_weight=tensors["esa.proj_in.weight"], in_bias=tensors["esa.proj_in.bias"],
        out_weight=tensors["esa.proj_out.weight"], out_bias=tensors["esa.proj_out.bias"],
        n_out=n, x_out=x, y_out=y, pixel_count=pixel_count, CHANNELS=channel_count,
        BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels, PRECISION=context.precision,
    )  # fmt: skip

    separable, gate = torch.empty_like(x0), torch.empty_like(x0)
    launch_branches(
        context, x, tensors, branches, separable,
        prefix="mlska.branches.{}.lska.", gate_name="mlska.branches.{}.gate", gate_out=gate,
    )  # fmt: skip
    del x

    # The pointers of an unused branch alias branch 0.
    weight0, bias0 = tensors["mlska.branches.0.lska.mix.weight"], tensors["mlska.branches.0.lska.mix.bias"]
    u, v = torch.empty_like(y), torch.empty_like(y)
    triton_hfem_merge_fwd_kernel(
        context, grid_size, tile.num_warps,
        separable=separable, gate=gate, n=n, x0=x0,
        branch_weight0=weight0, branch_bias0=bias0,
        branch_weight1=tensors.get("mlska.branches.1.lska.mix.weight", weight0),
        branch_bias1=tensors.get("mlska.branches.1.lska.mix.bias", bias0),
        branch_weight2=tensors.get("mlska.branches.2.lska.mix.weight", weight0),
        branch_bias2=tensors.get("mlska.branches.2.lska.mix.bias", bias0),
        mix_weight=tensors["mlska.mix.weight"], mix_bias=tensors["mlska.mix.bias"],
        out_weight=tensors["mlska.proj_out.weight"], out_bias=tensors["mlska.proj_out.bias"],
        rcc_weight=tensors["rcc.weight"], rcc_bias=tensors["rcc.bias"],
        norm_weight=tensors["norm2.weight"], norm_bias=tensors["norm2.bias"],
        ffn_weight=tensors["sgff.proj_in.weight"], ffn_bias=tensors["sgff.proj_in.bias"],
        y=y, u=u, v=v, pixel_count=pixel_count, width=width,
        CHANNELS=channel_count, BRANCH_CHANNELS=channel_count // len(branches),
        BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels, PRECISION=context.precision,
    )  # fmt: skip
    launch_output_projection(context, tensors, prefix="sgff.", u=u, v=v, out=y, accumulate=True)

    triton_hfem_fcb_fwd_kernel(
        context, tile.get_grid_size(batch_size, out_pixel_count), tile.num_warps,
        x2=y, x0=x0, weight=tensors["fcb.weight"], bias=tensors["fcb.bias"], out=out,
        pixel_count=pixel_count, out_pixel_count=out_pixel_count, halo_pixel_count=halo_top * width, width=width,
        CHANNELS=channel_count, BLOCK_PIXELS=tile.block_pixels, BLOCK_CHANNELS=tile.block_channels,
    )  # fmt: skip


def get_unsupported_reason(shape: Shape, options: BlockOptions | TransformOptions) -> str | None:
    if len(options.branches) > MAX_BRANCHES:
        return f"the Triton kernels support at most {MAX_BRANCHES} branches, got {len(options.branches)}"
    return check_channel_limit(shape[1])


def launch(context: LaunchContext, tensors: NamedTensors, options: TransformOptions, out: Tensor) -> None:
    launch_transform(context, tensors, tensors["statistics"], options.branches, out, options.halo_top)

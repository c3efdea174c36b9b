// Dense convolutions, forward and backward: Winograd for 3x3, and a GEMM over the unfolded input for other sizes.
//
// A tile's output is transform_outputs(inputs * weights) at the 36 Winograd points. The weight gradient at those points
// is therefore the sum over tiles of inputs * transform_outputs^T(gradient), and transform_weights^T maps it to the
// nine taps.
#pragma once

#include "backward/fusion_group.h"
#include "primitives/winograd.h"

namespace srk::SRK_ISA::backward {

SRK_INLINE void transform_outputs_transposed(const Vec (&g)[4], Vec (&out)[6]) {
  using namespace winograd;
  const Vec even_a = g[0] + aa * g[2], odd_a = g[1] + aa * g[3], even_b = g[0] + bb * g[2], odd_b = g[1] + bb * g[3];
  out[0] = g[0];
  out[1] = even_a + a * odd_a;
  out[2] = even_a - a * odd_a;
  out[3] = even_b + b * odd_b;
  out[4] = even_b - b * odd_b;
  out[5] = g[3];
}

SRK_INLINE void transform_weights_transposed(const Vec (&m)[6], Vec (&out)[3]) {
  using namespace winograd;
  const Vec even_a = (m[1] + m[2]) * scale_a, even_b = (m[3] + m[4]) * scale_b;
  out[0] = m[0] * (1 / (aa * bb)) + even_a + even_b;
  out[1] = (m[1] - m[2]) * (a * scale_a) + (m[3] - m[4]) * (b * scale_b);
  out[2] = aa * even_a + (bb * even_b + m[5]);
}

// Returns the layer that `instruction` applies. If is_backward, its channels are transposed and its taps are flipped.
inline Linear get_dense_layer(const Instruction& instruction) {
  const Index tap_count = instruction.options[0] * instruction.options[1];
  const Index input_count = instruction.source.channel_count;
  const Index output_count = instruction.out.channel_count;
  const Index count = output_count * input_count * tap_count;
  if (!instruction.is_backward) {
    return {instruction.parameters, instruction.parameters + count, output_count, input_count * tap_count};
  }
  float* const weight = allocate_scratch<float>(count + output_count);
  for (Index o = 0; o < output_count; ++o) {
    for (Index i = 0; i < input_count; ++i) {
      const float* const last_tap = instruction.parameters + (i * output_count + o + 1) * tap_count - 1;
      for (Index tap = 0; tap < tap_count; ++tap) weight[(o * input_count + i) * tap_count + tap] = last_tap[-tap];
    }
    weight[count + o] = 0;
  }
  return {weight, weight + count, output_count, input_count * tap_count};
}

inline NhwcBuffer convert_to_nhwc(const TileGrid& tiles, const WorkspaceView& view) {
  const NhwcBuffer result(tiles, view.channel_count);
  const InputView in{view.data, view.shape(), 0, view.channel_stride};
  for_each_streaming_region(tiles, {0, tiles.tile_rows}, [&](const Region& region) { result.pack<false>(in, region); });
  return result;
}

// Transforms the Side x Side pixels around each tile of `tile_range`. The result is indexed by point, tile and channel.
template <int Side, void (&Transform)(const Vec (&)[Side], Vec (&)[6])>
SRK_NOINLINE BasicRow<float> transform_tile_range(const TileGrid& tiles, const NhwcBuffer& in, Range tile_range) {
  constexpr Index kMargin = (Side - kTileSize) / 2;
  const Index stride = (ceil_div(in.stride, kFloatsPerCacheLine) | 1) * kFloatsPerCacheLine;
  const Index point_stride = (tile_range.size() | 1) * stride;
  const Row result{allocate_scratch<float>(winograd::kPoints * point_stride), stride};
  for (Index t = tile_range.begin; t < tile_range.end; ++t) {
    const float* rows[Side];
    for (int y = 0; y < Side; ++y) {
      rows[y] = in.get_pixel(0, t / tiles.tile_columns * kTileSize + y - kMargin,
                             t % tiles.tile_columns * kTileSize - kMargin);
    }
    for (Index c = 0; c < in.channel_count; c += kLanes) {
      const Row dst{result[t - tile_range.begin] + c, point_stride};
      winograd::transform_2d<Side, 6, Transform>([&](int y, int x) { return load(rows[y] + x * in.stride + c); },
                                                 [&](int y, int x, Vec v) {
                                                   __builtin_prefetch(dst[6 * y + x] + stride, 1, 2);
                                                   store(dst[6 * y + x], v);
                                                 });
    }
  }
  return result;
}

inline void compute_tile_range_weight_grad(const TileGrid& tiles, const NhwcBuffer& gradient, const NhwcBuffer& in,
                                           Range tile_range, float* dst) {
  const Row g = transform_tile_range<4, transform_outputs_transposed>(tiles, gradient, tile_range);
  const Row x = transform_tile_range<6, winograd::transform_inputs>(tiles, in, tile_range);
  const Index output_count = gradient.channel_count, input_count = in.channel_count, tile_count = tile_range.size() | 1;
  const Index point_stride = output_count * in.stride + kFloatsPerCacheLine;
  const Row sums{allocate_scratch<float>(winograd::kPoints * point_stride), point_stride};
  for (Index point = 0; point < winograd::kPoints; ++point) {
    const Linear layer{g[point * tile_count], nullptr, output_count, tile_range.size(), g.stride};
    const Row result{sums[point], in.stride};
    for_each_register_tile<true>(layer, x.skip_channels(point * tile_count), input_count,
                                 [&](Index first_output, Index, Index i, auto, const auto& compute) {
                                   compute(result.skip_channels(first_output).shift(i));
                                 });
  }
  for (Index o = 0; o < output_count; ++o) {
    for (Index i = 0; i < input_count; i += kLanes) {
      Vec tap_values[9];
      winograd::transform_2d<6, 3, transform_weights_transposed>(
          [&](int y, int x) { return load(sums[6 * y + x] + o * in.stride + i); },
          [&](int y, int x, Vec v) { tap_values[3 * y + x] = v; });
      for (Index lane = 0; lane < min(kLanes, input_count - i); ++lane) {
        for (int tap = 0; tap < 9; ++tap) dst[(o * input_count + i + lane) * 9 + tap] = tap_values[tap][lane];
      }
    }
  }
}

inline void compute_3x3_weight_grad(const KernelContext& context, const Instruction& instruction, const TileGrid& tiles,
                                    const NhwcBuffer& gradient) {
  const NhwcBuffer saved = convert_to_nhwc(tiles, instruction.saved);
  const ChunkPartition tile_ranges(tiles.tile_rows * tiles.tile_columns, 160, 1);
  const Index count = 9 * gradient.channel_count * saved.channel_count;
  const PartialSums partial_sums(context, tile_ranges.count, count, instruction.gradients);
  context.parallel_for(tile_ranges.count, [&](Index i) {
    compute_tile_range_weight_grad(tiles, gradient, saved, tile_ranges[i], partial_sums[i]);
  });
  partial_sums.reduce();
  parallel_for_channels(context, instruction.source, [&](Index c) {
    instruction.gradients[count + c] += sum_values(instruction.source[c], instruction.source.pixel_count());
  });
}

inline void run_dense_3x3(const KernelContext& context, const Instruction& instruction, bool computes_weight_grad) {
  const TileGrid tiles(context, instruction.source.shape(), true);
  const NhwcBuffer source = convert_to_nhwc(tiles, instruction.source);
  if (computes_weight_grad) compute_3x3_weight_grad(context, instruction, tiles, source);
  if (!instruction.out) return;
  const Winograd layer(context, tiles, get_dense_layer(instruction), source, 0, 1);
  const OutputView out{instruction.out.data, instruction.out.shape(), 0, instruction.out.channel_stride};
  layer.run({0, tiles.tile_rows},
            [&](const Region& region) { layer.out.unpack(region, instruction.out.channel_count, out); });
  compute_output_channels(context, instruction, [](Index) {});
}

// Returns one shifted, zero-padded copy of each channel for each tap (im2col).
inline WorkspaceView unfold(const KernelContext& context, const WorkspaceView& in, Index kernel_size) {
  const Index tap_count = kernel_size * kernel_size;
  const WorkspaceView out{allocate_scratch<float>(in.channel_count * tap_count * in.channel_stride),
                          in.channel_count * tap_count, in.height, in.width, in.channel_stride};
  context.parallel_for(out.channel_count, [&](Index c) {
    const Index dy = c % tap_count / kernel_size - kernel_size / 2, dx = c % kernel_size - kernel_size / 2;
    const Range rows = Range{0, in.height} & Range{-dy, in.height - dy};
    const Range columns = Range{0, in.width} & Range{-dx, in.width - dx};
    std::memset(out[c], 0, in.channel_stride * sizeof(float));
    for (Index y = rows.begin; y < rows.end && !columns.empty(); ++y) {
      copy_floats(in[c / tap_count] + (y + dy) * in.width + columns.begin + dx, columns.size(),
                  out[c] + y * in.width + columns.begin);
    }
  });
  return out;
}

inline void run_dense(const KernelContext& context, const Instruction& instruction) {
  const Index kernel_size = instruction.options[0];
  // With at most three input channels, most lanes of the Winograd transforms would be unused.
  const bool unfolds_weight_grad =
      instruction.computes_weight_grad && (kernel_size != 3 || instruction.saved.channel_count <= 3);
  if (unfolds_weight_grad) {
    Instruction weight_grad = instruction;
    weight_grad.opcode = Opcode::kPointwise;
    weight_grad.saved = unfold(context, instruction.saved, kernel_size);
    weight_grad.out = {};
    run_per_pixel_group(context, &weight_grad, 1);
  }
  if (!instruction.out && unfolds_weight_grad) return;
  if (kernel_size == 3) {
    return run_dense_3x3(context, instruction, instruction.computes_weight_grad && !unfolds_weight_grad);
  }
  Instruction gemm = instruction;
  gemm.opcode = Opcode::kPointwise;
  gemm.parameters = get_dense_layer(instruction).weight;
  gemm.source = unfold(context, instruction.source, kernel_size);
  gemm.is_backward = gemm.computes_weight_grad = false;
  gemm.saved = {};
  run_per_pixel_group(context, &gemm, 1);
}

}  // namespace srk::SRK_ISA::backward

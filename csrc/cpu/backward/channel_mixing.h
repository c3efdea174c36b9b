// The 1x1 convolution and LayerNorm, forward and backward, on one chunk of pixels.
#pragma once

#include "backward/instruction.h"
#include "primitives/pointwise.h"

namespace srk::SRK_ISA::backward {

// A register tile of dot products over `length` pixels. The rows of `a` stay in the L1 cache across the tiles of `b`.
template <int Rows, int Columns>
SRK_NOINLINE void compute_dot_tile(Row a, Row b, Index length, Row out) {
  Vec sums[Rows][Columns] = {};
  for_each_vector(length, [&](Index x, Index count) SRK_ALWAYS_INLINE {
    Vec columns[Columns];
    SRK_UNROLL
    for (int j = 0; j < Columns; ++j) columns[j] = pin_to_register(zero_tail_lanes(load(b[j] + x), count));
    SRK_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Vec row = pin_to_register(zero_tail_lanes(load(a[i] + x), count));
      SRK_UNROLL
      for (int j = 0; j < Columns; ++j) sums[i][j] += row * columns[j];
    }
  });
  SRK_UNROLL
  for (int i = 0; i < Rows; ++i) {
    SRK_UNROLL
    for (int j = 0; j < Columns; ++j) out[i][j] = sum_lanes(sums[i][j]);
  }
}

// Writes a linear layer's weight and bias gradients over `length` pixels to `dst`. `gradient` is that of its output.
inline void compute_linear_weight_grad(Row gradient, Index output_count, Row in, Index input_count, Index length,
                                       float* dst) {
  constexpr int kRows = kInstructionSet == InstructionSet::avx2 ? 4 : 6;
  constexpr int kColumns = kInstructionSet == InstructionSet::avx2 ? 3 : 4;
  for (Index o = 0; o < output_count; o += kRows) {
    dispatch_constant<kRows>(output_count - o, [&](auto rows) {
      for (Index i = 0; i < input_count; i += kColumns) {
        dispatch_constant<kColumns>(input_count - i, [&](auto columns) {
          compute_dot_tile<decltype(rows)::value, decltype(columns)::value>(
              gradient.skip_channels(o), in.skip_channels(i), length, {dst + o * input_count + i, input_count});
        });
      }
      for (Index r = o; r < o + rows; ++r) dst[output_count * input_count + r] = sum_values(gradient[r], length);
    });
  }
}

template <bool Transposed>
void run_chunk_gemm(const Instruction& instruction, const Linear& layer, Range pixels) {
  for_each_chunk(pixels, [&](Index p, Index width) {
    const Row in = instruction.source.get_row(p), out = instruction.out.get_row(p);
    for_each_register_tile<Transposed>(
        layer, in, width, [&](Index first_output, Index count, Index x, auto, const auto& compute) {
          // The hardware prefetcher cannot track this many streams.
          for (Index line = x; line < x + kTileVectors * kLanes; line += kFloatsPerCacheLine) {
            for (Index o = first_output; o < first_output + count; ++o) {
              for (Index i = o; i < layer.input_count; i += layer.output_count) {
                __builtin_prefetch(in[i] + line + kChunkPixels, 0, 2);
              }
              __builtin_prefetch(out[o] + line + kChunkPixels, 1, 2);
              for (const EpilogueOp& epilogue_op : instruction.epilogue) {
                if (epilogue_op.operand) __builtin_prefetch(epilogue_op.operand[o] + p + line, 0, 2);
              }
            }
          }
          compute(out.skip_channels(first_output).shift(x));
        });
    instruction.apply_epilogue({0, layer.output_count}, {p, p + width});
  });
}

// Returns the parameter count of a kPointwise or kNorm instruction.
inline Index count_parameters(const Instruction& instruction) {
  const Index source_channels = instruction.source.channel_count;
  return instruction.opcode == Opcode::kNorm
             ? 2 * source_channels
             : source_channels * max(instruction.out.channel_count, instruction.saved.channel_count) + source_channels;
}

// `partial_sum` receives this chunk's contribution to the parameter gradients.
inline void run_pointwise(const Instruction& instruction, Range pixels, float* partial_sum) {
  const Index source_channels = instruction.source.channel_count;
  const Index result_channels = max(instruction.out.channel_count, instruction.saved.channel_count);
  if (!instruction.is_backward) {
    return run_chunk_gemm<false>(instruction,
                                 {instruction.parameters, instruction.parameters + source_channels * result_channels,
                                  result_channels, source_channels},
                                 pixels);
  }
  if (instruction.computes_weight_grad) {
    compute_linear_weight_grad(instruction.source.get_row(pixels.begin), source_channels,
                               instruction.saved.get_row(pixels.begin), result_channels, pixels.size(), partial_sum);
  }
  if (instruction.out) {
    run_chunk_gemm<true>(instruction,
                         {instruction.parameters, nullptr, result_channels, source_channels, result_channels}, pixels);
  }
}

// With n the normalized input and h = weight * gradient, the input gradient is scale * (h - mean(h) - n mean(h n)).
// `sums` accumulates gradient * n for each channel, followed by the gradient for each channel.
SRK_NOINLINE inline void compute_norm_backward(const LayerNorm& layer, Row in, Row gradient, Index width, Row out,
                                               Vec* sums) {
  const Index channel_count = layer.channel_count;
  layer.dispatch_moments(in, width, [&](Index x, auto vectors, const Vec* mean, const Vec* scale) SRK_ALWAYS_INLINE {
    for (int v = 0; v < vectors; ++v, x += kLanes) {
      Vec mean_h = {}, mean_hn = {};
      for (Index c = 0; c < channel_count; ++c) {
        const Vec g = zero_tail_lanes(load(gradient[c] + x), width - x);
        const Vec gn = zero_tail_lanes(g * ((load(in[c] + x) - mean[v]) * scale[v]), width - x);
        sums[c] += gn;
        sums[channel_count + c] += g;
        mean_h += layer.weight[c] * g;
        mean_hn += layer.weight[c] * gn;
      }
      mean_h /= static_cast<float>(channel_count);
      mean_hn *= scale[v] / static_cast<float>(channel_count);
      for (Index c = 0; c < channel_count; ++c) {
        const Vec h = layer.weight[c] * load(gradient[c] + x);
        store(out[c] + x, scale[v] * (h - mean_h - (load(in[c] + x) - mean[v]) * mean_hn));
      }
    }
  });
}

inline void run_norm(const Instruction& instruction, Range pixels, float* partial_sum) {
  const Index channel_count = instruction.source.channel_count;
  const LayerNorm layer{instruction.parameters, instruction.parameters + channel_count, channel_count};
  Vec* const sums = allocate_scratch<Vec>(2 * channel_count);
  for (Index c = 0; c < 2 * channel_count; ++c) sums[c] = Vec{};
  for_each_chunk(pixels, [&](Index p, Index width) {
    if (instruction.is_backward) {
      compute_norm_backward(layer, instruction.saved.get_row(p), instruction.source.get_row(p), width,
                            instruction.out.get_row(p), sums);
    } else {
      layer.apply(instruction.source.get_row(p), width, instruction.out.get_row(p));
    }
    instruction.apply_epilogue({0, channel_count}, {p, p + width});
  });
  for (Index c = 0; instruction.computes_weight_grad && c < 2 * channel_count; ++c) partial_sum[c] = sum_lanes(sums[c]);
}

}  // namespace srk::SRK_ISA::backward

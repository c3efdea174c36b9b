// Shuffle attention and its statistics, forward and backward.
//
// The statistics view has one channel for each image row, in the row layout of hfem_statistics.
#pragma once

#include "backward/instruction.h"
#include "generated_constants.h"
#include "ops/common/attention.h"

namespace srk::SRK_ISA::backward {

inline Attention get_attention_layer(const Instruction& instruction) {
  const Index channel_count = instruction.out.channel_count, length = channel_count / instruction.options[0] / 2;
  const float* const p = instruction.parameters;
  return {p, p + length, p + 2 * length, p + 3 * length, p + 4 * length, p + 5 * length, channel_count, length};
}

// Returns the index of channel c's mean within a statistics row. A spatial channel's variance is at that index plus
// channel_count / 2.
inline Index get_statistics_index(const Attention& layer, Index c) {
  return layer.is_spatial(c) * layer.channel_count / 2 + layer.get_index_in_half(c);
}

inline void run_moments(const KernelContext& context, const Instruction& instruction) {
  const WorkspaceView& in = instruction.source;
  const Attention layout{{}, {}, {}, {}, {}, {}, in.channel_count, in.channel_count / instruction.options[0] / 2};
  compute_output_channels(context, instruction, [&](Index y) {
    for (Index c = 0; c < in.channel_count; ++c) {
      const Moments row = Moments::compute<true>(in[c] + y * in.width, in.width);
      instruction.out[y][get_statistics_index(layout, c)] = row.mean();
      if (layout.is_spatial(c)) {
        instruction.out[y][get_statistics_index(layout, c) + in.channel_count / 2] = row.variance();
      }
    }
  });
}

inline void run_moments_backward(const KernelContext& context, const Instruction& instruction) {
  const Attention layout = get_attention_layer(instruction);
  const Index width = instruction.out.width;
  compute_output_channels(context, instruction, [&](Index c) {
    const bool is_spatial = layout.is_spatial(c);
    for (Index y = 0; y < instruction.out.height; ++y) {
      const float* const in = instruction.saved[c] + y * width;
      const float* const gradient = instruction.source[y] + get_statistics_index(layout, c);
      float* const out = instruction.out[c] + y * width;
      const float offset = gradient[0] / width, slope = is_spatial ? 2 * gradient[layout.channel_count / 2] / width : 0;
      const float mean = is_spatial ? Moments::compute<false>(in, width).mean() : 0;
      for_each_vector(width, [&](Index x, Index n) { store(out + x, (load(in + x, n) - mean) * slope + offset, n); });
    }
  });
}

inline Moments combine_row_moments(const Attention& layer, const WorkspaceView& statistics, Index c) {
  Moments result;
  for (Index y = 0; y < statistics.channel_count; ++y) {
    const float* const row = statistics[y] + get_statistics_index(layer, c);
    result.add(1, row[0], layer.is_spatial(c) ? row[layer.channel_count / 2] : 0);
  }
  return result;
}

inline void run_attention(const KernelContext& context, const Instruction& instruction) {
  const Attention layer = get_attention_layer(instruction);
  compute_output_channels(context, instruction, [&](Index shuffled_channel) {
    const Index c = shuffled_channel % 2 * layer.channel_count / 2 + shuffled_channel / 2;
    const Index pixel_count = instruction.out.pixel_count();
    layer.compute_gate(c, combine_row_moments(layer, instruction.statistics, c))
        .dispatch_function(
            [&, in = instruction.source[c], out = instruction.out[shuffled_channel]](const auto& apply_gate) {
              for (Index p = 0; p < pixel_count; p += kLanes) store(out + p, apply_gate(load(in + p)));
            });
  });
}

// Computes the gradients for channel c, and writes its contribution to the six parameter gradients to `terms`. The gate
// is sigmoid(z), and h is the gradient of z.
inline void compute_channel_gradients(const Instruction& instruction, const Attention& layer, Index c, Row terms) {
  const Moments moments = combine_row_moments(layer, instruction.statistics, c);
  const Gate gate = layer.compute_gate(c, moments);
  const float *const in = instruction.saved[c], *const gradient = instruction.source[layer.get_shuffled_channel(c)];
  float* const out = instruction.out[c];
  const Index i = c % layer.length;
  const Index pixel_count = instruction.out.pixel_count();
  const Index row_count = instruction.statistics.channel_count;
  const Index statistics_index = get_statistics_index(layer, c);
  for (int k = 0; k < 6; ++k) *terms[k] = 0;
  if (gate.is_constant) {
    const double h = gate.offset * (1 - gate.offset) * sum_terms(pixel_count, [=](Index p, Index) {
                       store(out + p, load(gradient + p) * gate.offset);
                       return load(gradient + p) * load(in + p);
                     });
    *terms[0] = h * moments.mean();
    *terms[1] = h;
    for (Index y = 0; y < row_count; ++y) {
      instruction.statistics_out[y][statistics_index] = h * layer.channel_weight[i] / row_count;
    }
    return;
  }
  constexpr Index kBlockSize = 32 * kLanes;
  double h = 0, h_centered = 0;
  for (Index begin = 0; begin < pixel_count; begin += kBlockSize) {
    Vec centered_sum = {};
    h += sum_terms(min(kBlockSize, pixel_count - begin), [&](Index x, Index count) {
      const Vec value = load(in + begin + x), g = load(gradient + begin + x), centered = value - gate.mean;
      const Vec gate_value = sigmoid(centered * gate.slope + gate.offset);
      const Vec term = g * value * (gate_value - gate_value * gate_value);
      store(out + begin + x, g * gate_value + term * gate.slope);
      centered_sum += zero_tail_lanes(term * centered, count);
      return term;
    });
    h_centered += sum_lanes(centered_sum);
  }
  const double scale = 1 / __builtin_sqrt(moments.variance() + kGroupNormEps);
  const double h_normalized = (h_centered + (gate.mean - moments.mean()) * h) * scale;
  *terms[2] = layer.norm_weight[i] * h_normalized + layer.norm_bias[i] * h;
  *terms[3] = h;
  *terms[4] = layer.spatial_weight[i] * h_normalized;
  *terms[5] = layer.spatial_weight[i] * h;
  const double variance_gradient = -0.5 * gate.slope * scale * h_normalized / row_count;
  for (Index y = 0; y < row_count; ++y) {
    instruction.statistics_out[y][statistics_index] =
        -gate.slope * h / row_count +
        2 * variance_gradient * (instruction.statistics[y][statistics_index] - moments.mean());
    instruction.statistics_out[y][statistics_index + layer.channel_count / 2] = variance_gradient;
  }
}

inline void run_attention_backward(const KernelContext& context, const Instruction& instruction) {
  const Attention layer = get_attention_layer(instruction);
  const PartialSums partial_sums(context, layer.channel_count / layer.length, 6 * layer.length, instruction.gradients);
  compute_output_channels(context, instruction, [&](Index c) {
    compute_channel_gradients(instruction, layer, c, {partial_sums[c / layer.length] + c % layer.length, layer.length});
  });
  partial_sums.reduce();
}

}  // namespace srk::SRK_ISA::backward

// The first stage of a FECAN block: norm, 1x1, shuffle attention, 1x1 and GELU, which compute X and Y.
#pragma once

#include "ops/common/hfem_weights.h"

namespace srk::SRK_ISA {

// Computes each channel's gate from one image's statistics, in the layout of hfem_statistics.
inline const Gate* compute_gates(const Attention& attention, const float* statistics, Index row_count) {
  const Index half_channels = attention.channel_count / 2;
  Moments* moments = allocate_scratch<Moments>(2 * half_channels);
  for (Index i = 0; i < 2 * half_channels; ++i) moments[i] = {};
  for (const float* row = statistics; row < statistics + row_count * 3 * half_channels; row += 3 * half_channels) {
    for (Index i = 0; i < 2 * half_channels; ++i) {
      moments[i].add(1, row[i], i < half_channels ? 0 : row[half_channels + i]);
    }
  }
  Gate* gates = allocate_scratch<Gate>(2 * half_channels);
  for (Index c = 0; c < 2 * half_channels; ++c) {
    gates[c] =
        attention.compute_gate(c, moments[attention.is_spatial(c) * half_channels + attention.get_index_in_half(c)]);
  }
  return gates;
}

class Esa {
 public:
  // `statistics` has `image_height` rows for each image of the batch.
  Esa(const HfemWeights& weights, const InputView& in, Index image_index, const float* statistics, Index image_height)
      : weights_(weights),
        in_(in),
        image_index_(image_index),
        gates_(compute_gates(weights.attention,
                             statistics + image_index * image_height * 3 * (weights.channel_count / 2), image_height)),
        first_chunk_(allocate_chunk(weights.channel_count)),
        second_chunk_(allocate_chunk(weights.channel_count)) {}

  // Writes `output_channels` of row y at `columns`. In `xy`, the channels of X precede those of Y.
  void run(Index y, Range columns, Range output_channels, const RingBuffer& xy) const {
    for_each_chunk(columns, [&](Index x, Index width) {
      const BasicRow<const float> source = in_.row(image_index_, y, x);
      const Row n = first_chunk_, t = second_chunk_;
      load_chunk(source, weights_.channel_count, width, n);
      weights_.norm1.apply(n, width, n);
      pointwise_gemm(weights_.esa_in, n, width, with_prefetch(source.shift(kChunkPixels), store_to(t)));
      apply_attention(t, width, output_channels, xy.get_write_row(y, x));
    });
  }

  // Runs the layers after the first 1x1 on one chunk. `xy` may alias `t`.
  void apply_attention(Row t, Index width, Range output_channels, Row xy) const {
    const Row attended = first_chunk_;
    for (Index c = 0; c < weights_.channel_count; ++c) {
      const Index shuffled_channel = weights_.attention.get_shuffled_channel(c);
      gates_[c].dispatch_function(
          [&, src = t[c], residual = t[shuffled_channel], result = attended[shuffled_channel]](const auto& apply_gate) {
            for (Index i = 0; i < width; i += kLanes) {
              store(result + i, apply_gate(load(src + i)) * load(residual + i) + load(residual + i));
            }
          });
    }
    pointwise_gemm(weights_.esa_out.slice(output_channels.begin, output_channels.size()), attended, width,
                   with_gelu(store_to(xy.skip_channels(output_channels.begin))));
  }

 private:
  const HfemWeights& weights_;
  const InputView in_;
  const Index image_index_;
  const Gate* const gates_;
  const Row first_chunk_, second_chunk_;
};

}  // namespace srk::SRK_ISA

// Components of shuffle attention: per-channel moments, gates and the channel shuffle.
#pragma once

#include "generated_constants.h"
#include "primitives/activations.h"

namespace srk::SRK_ISA {

// Short blocks are summed in float32 around a shift, and the blocks are combined in float64, so that the small variance
// of a large, nearly constant image does not cancel.
struct Moments {
  double count = 0, sum = 0, sum_of_squares = 0;

  double mean() const { return sum / count; }
  double variance() const {
    const double value = sum_of_squares / count - mean() * mean();
    return value < 0 ? 0 : value;
  }

  void add(double weight, double mean, double variance) {
    count += weight;
    sum += weight * mean;
    sum_of_squares += weight * (variance + mean * mean);
  }

  // Adds a block of at most a few hundred values. Without `WithVariance`, only the mean is valid.
  template <bool WithVariance>
  SRK_INLINE void add_block(const float* values, Index length) {
    const auto sum_around = [&](float center, auto term) {
      Vec total = {};
      for_each_vector(length,
                      [&](Index x, Index n) { total += term(zero_tail_lanes(load(values + x, n) - center, n)); });
      return sum_lanes(total);
    };
    const double inverse_length = 1. / length;
    const double center = values[0] + sum_around(values[0], [](Vec d) { return d; }) * inverse_length;
    add(length, center, WithVariance ? sum_around(center, [](Vec d) { return d * d; }) * inverse_length : 0);
  }

  template <bool WithVariance>
  static SRK_INLINE Moments compute(const float* values, Index length) {
    constexpr Index kBlockSize = 256;
    Moments moments;
    for (Index x = 0; x < length; x += kBlockSize) {
      moments.add_block<WithVariance>(values + x, min(kBlockSize, length - x));
    }
    return moments;
  }
};

// Multiplies a value by sigmoid((value - mean) * slope + offset), or by `offset` if is_constant.
struct Gate {
  bool is_constant;
  float mean, slope, offset;

  // Calls body(function), where function(vector) applies the gate and is specialized on is_constant.
  template <class Body>
  SRK_INLINE void dispatch_function(const Body& body) const {
    if (is_constant) return body([gain = offset](Vec v) { return v * gain; });
    body([gate = *this](Vec v) { return v * sigmoid((v - gate.mean) * gate.slope + gate.offset); });
  }
};

struct Attention {
  const float *channel_weight, *channel_bias, *spatial_weight, *spatial_bias, *norm_weight, *norm_bias;
  Index channel_count, length;  // `length` is the size of each parameter: half a group's channels

  static Attention read(KernelContext& context, const Name& prefix, Index channel_count, Index group_count) {
    const auto read = [&](const char* name) { return context.read_input_pointer(prefix / name); };
    return {read("channel_weight"), read("channel_bias"), read("spatial_weight"), read("spatial_bias"),
            read("norm.weight"),    read("norm.bias"),    channel_count,          channel_count / group_count / 2};
  }

  bool is_spatial(Index c) const { return c / length % 2; }
  Index get_index_in_half(Index c) const { return c / (2 * length) * length + c % length; }
  Index get_shuffled_channel(Index c) const { return c < channel_count / 2 ? 2 * c : 2 * c - channel_count + 1; }

  Gate compute_gate(Index c, const Moments& moments) const {
    const Index i = c % length;
    const float mean = moments.mean();
    if (!is_spatial(c)) return {true, 0, 0, sigmoid(splat(channel_weight[i] * mean + channel_bias[i]))[0]};
    const float slope = double{spatial_weight[i]} * norm_weight[i] / __builtin_sqrt(moments.variance() + kGroupNormEps);
    // At a small variance `slope` amplifies the float32 rounding of `mean`, so `offset` compensates for it.
    const float offset = spatial_weight[i] * norm_bias[i] + spatial_bias[i] + (mean - moments.mean()) * slope;
    return {false, mean, slope, offset};
  }
};

}  // namespace srk::SRK_ISA

// 1x1 convolutions on fragments, and GELU. Weights are stored in fragment order and read through L1.
#pragma once

#include "primitives/fragments.cuh"
#include "primitives/packing.cuh"

// Biases as the accumulators that a product starts from.
template <int kChannels, bool kTransposed = false>
struct Bias {
  float4 accumulators[count_chunks(kChannels)][8];

  template <class Function>
  DEVICE void pack_from(Scheduler& scheduler, Function get_bias) {
    scheduler.for_each(8 * count_chunks(kChannels), [&](int item) {
      const int first = item / 8 * 16 + item % 8 * (kTransposed ? 1 : 2), second = first + (kTransposed ? 8 : 1);
      const float a = first < kChannels ? get_bias(first) : 0, b = second < kChannels ? get_bias(second) : 0;
      accumulators[item / 8][item % 8] = kTransposed ? float4{a, a, b, b} : float4{a, b, a, b};
    });
  }

  template <int kSegments>
  DEVICE Sums<kSegments> load(int chunk) const {
    Sums<kSegments> sums;
    UNROLL(half, 2) {
      const float4 bias = load_read_only(&accumulators[chunk][kTransposed ? get_quad() : 4 * half + get_quad_lane()]);
      UNROLL(segment, kSegments) sums.halves[segment][half] = bias;
    }
    return sums;
  }
};

// A kTransposed layer swaps the operands, which gives channels by pixels at no cost. With kGroups, the weight is block
// diagonal, and the chunks that are all zeros are skipped.
template <int kInputs, int kOutputs, bool kTransposed = false, int kGroups = 1>
struct Linear {
  static constexpr int kInputChunks = count_chunks(kInputs);
  uint4 weight[count_chunks(kOutputs)][kInputChunks][32];
  Bias<kOutputs, kTransposed> bias;

  // From get_weight(output, input) and get_bias(output).
  template <class Weight, class Function>
  DEVICE void pack_from(Scheduler& scheduler, Weight get_weight, Function get_bias) {
    scheduler.for_each(count_chunks(kOutputs) * kInputChunks * 32, [&](int item) {
      const int output_chunk = item / 32 / kInputChunks, input_chunk = item / 32 % kInputChunks;
      const uint4 a = gather_fragment([&](int row, int column) {
        const int output = 16 * output_chunk + row, input = 16 * input_chunk + column;
        return output < kOutputs && input < kInputs ? get_weight(output, input) : 0.f;
      });
      weight[output_chunk][input_chunk][get_lane()] = kTransposed ? a : uint4{a.x, a.z, a.y, a.w};
    });
    bias.pack_from(scheduler, get_bias);
  }

  // From a 1x1 convolution's outputs, starting at `first_output`.
  DEVICE void pack_layer(Scheduler& scheduler, const Layer& layer, float scale = 1, int first_output = 0) {
    pack_from(
        scheduler,
        [&](int output, int input) { return scale * layer.weight[(first_output + output) * kInputs + input]; },
        [&](int output) { return scale * layer.bias[first_output + output]; });
  }

  // Adds what one chunk of inputs gives to one chunk of outputs. get_fragment(segment) returns the inputs.
  template <int kSegments, class Function>
  DEVICE void accumulate(Sums<kSegments>& sums, int output_chunk, int input_chunk, Function get_fragment) const {
    const uint4 w = load_read_only(&weight[output_chunk][input_chunk][get_lane()]);
    UNROLL(segment, kSegments) UNROLL(half, 2) {
      const uint4 x = get_fragment(segment);
      float4& sum = sums.halves[segment][half];
      if constexpr (kTransposed) {
        sum = multiply_k16(w, half == 0 ? uint2{x.x, x.z} : uint2{x.y, x.w}, sum);
      } else {
        sum = multiply_k16(x, get_half(w, half), sum);
      }
    }
  }

  // One chunk of outputs.
  template <int kSegments>
  DEVICE Sums<kSegments> apply(const Pixels<kInputs, kSegments>& pixels, int chunk) const {
    constexpr int kGroupSize = kInputs / kGroups;
    const int begin = kGroups == 1 ? 0 : 16 * chunk / kGroupSize * kGroupSize;
    const int end = kGroups == 1 ? kInputs : ceil_div(16 * chunk + 16, kGroupSize) * kGroupSize;
    Sums<kSegments> sums = bias.template load<kSegments>(chunk);
    UNROLL(input_chunk, kInputChunks) {
      if (16 * input_chunk + 16 > begin && 16 * input_chunk < end) {
        accumulate(sums, chunk, input_chunk, [&](int segment) { return pixels.fragments[segment][input_chunk]; });
      }
    }
    return sums;
  }

  template <int kSegments>
  DEVICE Pixels<kOutputs, kSegments> apply(const Pixels<kInputs, kSegments>& pixels) const {
    return collect_chunks<kOutputs, kSegments>([&](int chunk) { return apply(pixels, chunk); });
  }
};

// The layer before a GELU or a sigmoid gate is packed with this scale, which saves a multiplication for each value.
constexpr float kHalf = 0.5f;

// gelu(2 h) = h + h tanh(h p(h^2)), with a quadratic p that is within 3e-5 of the erf form. Beyond |2 h| = 7, where
// tanh has saturated, p is held constant.
DEVICE float compute_gelu_of_double(float h) {
  const float square = minimum(h * h, 12.25f);
  return h * tanh_approx(h * ((square * -0.0112485372f + 0.296045168f) * square + 1.59501577f)) + h;
}

// GELU after a layer that was packed with kHalf.
template <int kSegments>
DEVICE Sums<kSegments> apply_gelu(Sums<kSegments> sums) {
  UNROLL(segment, kSegments) UNROLL(half, 2) {
    float4& h = sums.halves[segment][half];
    h = {compute_gelu_of_double(h.x), compute_gelu_of_double(h.y), compute_gelu_of_double(h.z),
         compute_gelu_of_double(h.w)};
  }
  return sums;
}

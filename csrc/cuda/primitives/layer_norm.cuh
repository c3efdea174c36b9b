// LayerNorm over each pixel's channels, in float32 and in two passes. Tensor cores sum and center the values.
#pragma once

#include "primitives/fragments.cuh"
#include "primitives/packing.cuh"

template <int kChannels>
struct LayerNorm {
  static_assert(kChannels % 2 == 0);
  static constexpr int kChunks = count_chunks(kChannels);
  float4 affine[8 * kChunks];  // two channels' weights, then their biases

  DEVICE void pack_layer(Scheduler& scheduler, const Layer& layer) {
    scheduler.for_each(8 * kChunks, [&](int pair) {
      const int channel = 2 * pair;
      affine[pair] = channel >= kChannels ? float4{}
                                          : float4{layer.weight[channel], layer.weight[channel + 1],
                                                   layer.bias[channel], layer.bias[channel + 1]};
    });
  }

  // The padding channels of `pixels` must be zeros, and stay so.
  template <int kSegments>
  DEVICE Pixels<kChannels, kSegments> apply(Pixels<kChannels, kSegments> pixels) const {
    UNROLL(segment, kSegments) normalize_segment(pixels.fragments[segment]);
    return pixels;
  }

 private:
  DEVICE void normalize_segment(uint4 (&fragments)[kChunks]) const {
    float4 sum = {};
    UNROLL(chunk, kChunks) sum = multiply_k16(fragments[chunk], {pack(1, 1), pack(1, 1)}, sum);
    constexpr float kScale = -1.f / kChannels;
    const float4 negated_mean = {sum.x * kScale, sum.y * kScale, sum.z * kScale, sum.w * kScale};

    float4 centered[kChunks][2] = {};
    float low = 0, high = 0;
    UNROLL(chunk, kChunks) UNROLL(half, 2) {
      if (!has_channels(kChannels, chunk, half)) continue;
      const int first = 16 * chunk + 8 * half;
      const float4 c = centered[chunk][half] = add_half(negated_mean, get_half(fragments[chunk], half));
      if (first + 8 <= kChannels || first + 2 * get_quad_lane() < kChannels) {
        low = c.y * c.y + (c.x * c.x + low), high = c.w * c.w + (c.z * c.z + high);
      }
    }
    low = rsqrt_approx(sum_over_quad(low) * (1.f / kChannels) + LAYER_NORM_EPS);
    high = rsqrt_approx(sum_over_quad(high) * (1.f / kChannels) + LAYER_NORM_EPS);

    UNROLL(chunk, kChunks) {
      UNROLL(half, 2) {
        if (!has_channels(kChannels, chunk, half)) continue;
        const float4 a = load_read_only(&affine[8 * chunk + 4 * half + get_quad_lane()]);
        float4& c = centered[chunk][half];
        c = {c.x * low * a.x + a.z, c.y * low * a.y + a.w, c.z * high * a.x + a.z, c.w * high * a.y + a.w};
      }
      fragments[chunk] = round_to_fragment(centered[chunk]);
    }
  }
};

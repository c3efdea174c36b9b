// Activations in a warp's registers, in the layouts of mma.m16n8k16.
//
// Rounding one product's accumulators gives the next product's A operand, so a chain of 1x1 convolutions never leaves
// the registers. Layers produce one chunk of 16 channels at a time, which keeps few float32 values alive.
#pragma once

#include "primitives/geometry.cuh"

// kSegments segments by kChannels channels, as A operands. Padding channels are finite.
template <int kChannels, int kSegments>
struct Pixels {
  uint4 fragments[kSegments][count_chunks(kChannels)];
};

// One chunk's accumulators, as two halves of eight channels. For a transposed product, rows are channels and the
// halves are eight pixels each.
template <int kSegments>
struct Sums {
  float4 halves[kSegments][2];
};

DEVICE uint2 get_half(uint4 fragment, int half) {
  return half == 0 ? uint2{fragment.x, fragment.y} : uint2{fragment.z, fragment.w};
}

// Whether this half of a chunk holds anything but padding.
constexpr bool has_channels(int channel_count, int chunk, int half) { return 16 * chunk + 8 * half < channel_count; }

DEVICE uint4 round_to_fragment(const float4 (&halves)[2]) {
  return {pack(halves[0].x, halves[0].y), pack(halves[0].z, halves[0].w), pack(halves[1].x, halves[1].y),
          pack(halves[1].z, halves[1].w)};
}

// Collects compute_chunk(chunk), which returns Sums. The compiler drops the work on a half that is all padding.
template <int kChannels, int kSegments, class Function>
DEVICE Pixels<kChannels, kSegments> collect_chunks(Function compute_chunk) {
  Pixels<kChannels, kSegments> pixels;
  UNROLL(chunk, count_chunks(kChannels)) {
    Sums<kSegments> sums = compute_chunk(chunk);
    UNROLL(segment, kSegments) {
      if (!has_channels(kChannels, chunk, 1)) sums.halves[segment][1] = {};
      pixels.fragments[segment][chunk] = round_to_fragment(sums.halves[segment]);
    }
  }
  return pixels;
}

template <int kSegments>
DEVICE Sums<kSegments> multiply(Sums<kSegments> sums, const Sums<kSegments>& factors) {
  UNROLL(segment, kSegments) UNROLL(half, 2) {
    const float4 a = sums.halves[segment][half], b = factors.halves[segment][half];
    sums.halves[segment][half] = {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
  }
  return sums;
}

template <int kChannels, int kSegments>
DEVICE Pixels<kChannels, kSegments> multiply(Pixels<kChannels, kSegments> pixels,
                                             const Pixels<kChannels, kSegments>& factors) {
  UNROLL(segment, kSegments) UNROLL(chunk, count_chunks(kChannels)) {
    const uint4 a = pixels.fragments[segment][chunk], b = factors.fragments[segment][chunk];
    pixels.fragments[segment][chunk] = {multiply_pairs(a.x, b.x), multiply_pairs(a.y, b.y), multiply_pairs(a.z, b.z),
                                        multiply_pairs(a.w, b.w)};
  }
  return pixels;
}

// sums + half of a fragment. A product with the identity is one instruction, where unpacking and adding are eight.
DEVICE float4 add_half(float4 sums, uint2 half) {
  const int column = 2 * get_quad_lane();
  return multiply_k8(half, pack(column == get_quad(), column + 1 == get_quad()), sums);
}

template <int kChannels, int kSegments>
DEVICE Sums<kSegments> add_chunk(Sums<kSegments> sums, const Pixels<kChannels, kSegments>& pixels, int chunk) {
  UNROLL(segment, kSegments) UNROLL(half, 2) {
    sums.halves[segment][half] = add_half(sums.halves[segment][half], get_half(pixels.fragments[segment][chunk], half));
  }
  return sums;
}

// Zeroes the pixels outside the image, which are a convolution's padding.
template <int kChannels, int kSegments>
DEVICE Pixels<kChannels, kSegments> zero_outside(Pixels<kChannels, kSegments> pixels, const Window& window,
                                                 const Segment& first) {
  const Position low = first.get_position(get_quad()), high = first.get_position(get_quad() + 8);
  UNROLL(segment, kSegments) {
    const bool has_low = window.contains(low.row + segment, low.column);
    const bool has_high = window.contains(high.row + segment, high.column);
    UNROLL(chunk, count_chunks(kChannels)) {
      uint4& fragment = pixels.fragments[segment][chunk];
      fragment = {has_low ? fragment.x : 0, has_high ? fragment.y : 0, has_low ? fragment.z : 0,
                  has_high ? fragment.w : 0};
    }
  }
  return pixels;
}

// A window of three taps on four consecutive 16 x 8 matrices, which gives two results. `taps` holds the B operands of
// taps 0, 1, 1 and 2, because an instruction takes a pair of them from adjacent registers.
DEVICE void accumulate_window(float4& first, float4& second, uint4 leading, uint4 trailing, uint4 taps) {
  first = multiply_k8(get_half(trailing, 0), taps.w, multiply_k16(leading, get_half(taps, 0), first));
  second = multiply_k16(trailing, get_half(taps, 1), multiply_k8(get_half(leading, 1), taps.x, second));
}

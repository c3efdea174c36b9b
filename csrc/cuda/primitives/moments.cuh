// Shuffle attention's statistics and gates.
//
// An image is divided into partitions. Each has a mean and a variance of its own, taken in two passes, so that a large
// flat image loses no accuracy. No atomic addition is used, so every run gives the same bits.
#pragma once

#include "primitives/fragments.cuh"

struct Moment {
  float count, mean, squared_deviations;

  DEVICE Moment merge(const Moment& other) const {
    const float total = count + other.count, difference = other.mean - mean;
    const float fraction = other.count * reciprocal_approx(maximum(total, 1.f));
    return {total, mean + fraction * difference,
            squared_deviations + other.squared_deviations + difference * difference * fraction * count};
  }
};

// A float32 tensor of logical shape (N, partitions, 3, C / 2): the channel half's means, then the spatial half's means
// and its variances. kLength is C / (2 groups).
template <int kLength>
struct Statistics {
  float* data;
  i64 image_stride, partition_stride, moment_stride, channel_stride;

  static DEVICE bool is_spatial(int channel) { return channel / kLength % 2; }

  DEVICE float* get_mean(int channel, i64 partition) const {
    const int index = channel / (2 * kLength) * kLength + channel % kLength;
    return data + (blockIdx.z * image_stride + partition * partition_stride + is_spatial(channel) * moment_stride +
                   index * channel_stride);
  }
  DEVICE float* get_variance(int channel, i64 partition) const { return get_mean(channel, partition) + moment_stride; }

  DEVICE void store(int channel, i64 partition, const Moment& moment) const {
    *get_mean(channel, partition) = moment.mean;
    if (is_spatial(channel))
      *get_variance(channel, partition) = moment.squared_deviations * reciprocal_approx(moment.count);
  }

  // For what compute_tile_moment returned. The block's tile is the partition.
  DEVICE void store_tile(int channel_count, const Moment& moment) const {
    if (get_thread() < channel_count) store(get_thread(), blockIdx.y * gridDim.x + blockIdx.x, moment);
  }
};

template <int kChannels>
struct MomentScratch {
  float2 moments[kWarps][pad_channels(kChannels)];
  float counts[kWarps];
};

// The moment of channel get_thread() over the tile's pixels within `window`. compute_chunk(chunk) returns the values
// as a transposed product's Sums. It has one barrier.
template <int kChannels, class Bounds, class Function>
DEVICE Moment compute_tile_moment(MomentScratch<kChannels>& scratch, const Bounds& window, Function compute_chunk) {
  static_assert(kChannels <= kThreads);
  // Calls visit(row, half, element) on this lane's pixels.
  const auto for_each_pixel = [&](auto visit) {
    UNROLL(row, kRowsPerWarp) UNROLL(half, 2) UNROLL(element, 2) {
      if (window.contains(get_interior_segment().row + row, 8 * half + 2 * get_quad_lane() + element)) {
        visit(row, half, element);
      }
    }
  };
  float count = 0;
  for_each_pixel([&](int, int, int) { count += 1; });
  count = sum_over_quad(count);
  if (get_lane() == 0) scratch.counts[get_warp()] = count;
  const float scale = reciprocal_approx(maximum(count, 1.f));

  UNROLL(chunk, count_chunks(kChannels)) {
    const Sums<kRowsPerWarp> values = compute_chunk(chunk);
    UNROLL(group, 2) {
      if (!has_channels(kChannels, chunk, group)) continue;
      const auto get_value = [&](int row, int half, int element) {
        const float4 v = values.halves[row][half];
        return group == 0 ? (element == 0 ? v.x : v.y) : (element == 0 ? v.z : v.w);
      };
      float sum = 0, squares = 0;
      for_each_pixel([&](int row, int half, int element) { sum += get_value(row, half, element); });
      const float mean = sum_over_quad(sum) * scale;
      for_each_pixel([&](int row, int half, int element) {
        const float deviation = get_value(row, half, element) - mean;
        squares += deviation * deviation;
      });
      squares = sum_over_quad(squares);
      if (get_quad_lane() == 0) scratch.moments[get_warp()][16 * chunk + 8 * group + get_quad()] = {mean, squares};
    }
  }
  sync_block();

  Moment total = {};
  if (get_thread() < kChannels) {
    UNROLL(warp, kWarps) {
      const float2 moment = scratch.moments[warp][get_thread()];
      const Moment part = {scratch.counts[warp], moment.x, moment.y};
      total = warp == 0 ? part : total.merge(part);
    }
  }
  return total;
}

// The channel that the shuffle moves to `channel`.
constexpr int get_shuffle_source(int channel, int channel_count) {
  return channel % 2 * (channel_count / 2) + channel / 2;
}
constexpr int get_shuffle_target(int channel, int channel_count) {
  return channel < channel_count / 2 ? 2 * channel : 2 * channel - channel_count + 1;
}

// For each image and shuffled channel, padding included: the sigmoid's slope, and half of its offset.
template <int kChannels>
struct Gates {
  float2* data;
  DEVICE float2* get_address(int channel) const { return data + (blockIdx.z * pad_channels(kChannels) + channel); }
};

// x sigmoid(slope x + offset), for h = x / 2.
DEVICE float apply_gate(float h, float slope, float half_offset) {
  return h * tanh_approx(h * slope + half_offset) + h;
}

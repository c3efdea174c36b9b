// A depthwise 3x3 on tensor cores: each tap is a product with a diagonal matrix, eight channels at a time.
//
// That takes under half the instructions of packed multiply-adds, sums in float32, and can add to a 1x1's accumulators.
// A NaN reaches the other seven channels, as it would in the 1x1 that comes next.
#pragma once

#include "primitives/linear.cuh"
#include "primitives/pixel_tile.cuh"

template <int kChannels>
struct Depthwise {
  static constexpr int kGroups = ceil_div(kChannels, 8);
  uint4 taps[kGroups][3][32];  // for each column of the kernel, a window of its three rows
  Bias<kChannels> bias;

  DEVICE void pack_layer(Scheduler& scheduler, const Layer& layer) {
    scheduler.for_each(kGroups * 3 * 32, [&](int item) {
      const int group = item / 32 / 3, column = item / 32 % 3;
      taps[group][column][get_lane()] = gather_window([&](int row, int input, int output) {
        const int channel = 8 * group + output;
        return input == output && channel < kChannels ? layer.weight[9 * channel + 3 * row + column] : 0.f;
      });
    });
    bias.pack_from(scheduler, [&](int channel) { return layer.bias[channel]; });
  }

  // sums + one chunk of the convolution on this warp's rows, without the bias.
  DEVICE Sums<kRowsPerWarp> add_to(Sums<kRowsPerWarp> sums, const PixelTile<kChannels, 1>& tile, int chunk) const {
    const int row = get_interior_segment().row, second = get_lane() / 16, first_column = get_lane() % 16 - 1;
    const char* const leading = make_opaque(tile.get_address({row - 1 + second, first_column}));
    const char* const trailing =
        make_opaque(tile.get_address({row + 1 + (kRowsPerWarp == 2 ? second : 0), first_column}));
    UNROLL(column, 3) UNROLL(half, 2) {
      if (!has_channels(kChannels, chunk, half)) continue;
      const int group = 2 * chunk + half, offset = column * tile.kPixelBytes + 16 * group;
      float4 unused = {};
      accumulate_window(sums.halves[0][half], kRowsPerWarp == 2 ? sums.halves[kRowsPerWarp - 1][half] : unused,
                        load_matrices(leading + offset), load_matrices(trailing + offset),
                        load_read_only(&taps[group][column][get_lane()]));
    }
    return sums;
  }

  DEVICE Sums<kRowsPerWarp> apply(const PixelTile<kChannels, 1>& tile, int chunk) const {
    return add_to(bias.template load<kRowsPerWarp>(chunk), tile, chunk);
  }
};

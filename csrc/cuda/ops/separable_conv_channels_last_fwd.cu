// The separable dilated convolution of a channels-last tensor, into a contiguous one.
//
// One channel would use 2 bytes of each 32-byte sector, and whole squares of eight do not fit in shared memory. So a
// block walks down `band_height` rows of eight channels, 16 rows at a time, with one warp on each channel.
#include "primitives/separable.cuh"

using Shape = BRANCHES;
constexpr int kBlockChannels = CHANNELS_PER_BLOCK, kBlockThreads = 32 * kBlockChannels;
constexpr int kColumnTiles = BAND_WIDTH / 16, kExtent = BAND_WIDTH + 2 * Shape::kMargin;
using Inputs = Plane<16, kExtent>;
// An odd number of 16-byte units, so that the channels start in different banks.
constexpr int kPlaneBytes = Inputs::kBytes | 16;

struct Arguments {
  Tensor<const Element> x;
  Tensor<Element> out;
  Size size;
  i64 band_height;
  const SeparableWeights* weights;
};

// The block's copy of 16 rows from `top` on. Adjacent lanes have adjacent channels.
DEVICE void copy_rows(const Arguments& arguments, int first_channel, int top, int left) {
  const int index = get_thread() % kBlockChannels, channel = first_channel + index;
  const Inputs plane{shared_memory + index * kPlaneBytes};
  _Pragma("unroll 1") for (int column = get_thread() / kBlockChannels; column < kExtent; column += 32) {
    const int x = left - Shape::kMargin + column;
    const bool has_column = channel < CHANNELS && is_within(x, arguments.size.width);
    const Element* source = arguments.x.offset_to(top, x).data + channel * arguments.x.channel_stride;
    u16 values[16];
    UNROLL(row, 16) {
      values[row] = has_column && is_within(top + row, arguments.size.height) ? load_read_only(&source->bits) : 0;
      source += arguments.x.row_stride;
    }
    UNROLL(row, 16) * reinterpret_cast<u16*>(plane.get_address(row, column)) = values[row];
  }
}

KERNEL(kBlockThreads, kBlockChannels* kPlaneBytes) {
  constexpr int kChannelGroups = ceil_div(CHANNELS, kBlockChannels);
  const Size& size = arguments.size;
  const int first_channel = blockIdx.x % kChannelGroups * kBlockChannels, channel = first_channel + get_warp();
  const int left = blockIdx.x / kChannelGroups * BAND_WIDTH, top = blockIdx.y * arguments.band_height;
  const int bottom = minimum(top + int(arguments.band_height), int(size.height));
  const Inputs plane{shared_memory + get_warp() * kPlaneBytes};

  SeparableColumns<Shape> columns[kColumnTiles];
  _Pragma("unroll 1") for (int y = top - 2 * Shape::kMargin; y < bottom; y += 16) {
    copy_rows(arguments, first_channel, y + Shape::kMargin, left);
    sync_block();
    UNROLL(tile, kColumnTiles) {
      const int x = left + 16 * tile;
      if (channel >= CHANNELS || x >= int(size.width)) continue;
      const SeparableWeights& weights = arguments.weights[channel];
      columns[tile].push_rows(weights, size, x, plane, 0, 16 * tile);
      if (y >= top) store_tile(arguments.out, size, channel, y, x, columns[tile].compute_tile(weights, size, y, x));
    }
    sync_block();
  }
}

// The channel-major layout on either side of the separable convolution, and a tile of it in shared memory.
//
// In global memory it is [image][y / 8][x / 16][channel][x / 8 % 2][y % 8][x % 8]. So a tile's channels are contiguous,
// and each 8 x 8 matrix of one channel is one cache line. Channels are not padded.
#pragma once

#include "primitives/fragments.cuh"

template <int kChannels>
struct ChannelMajorTensor {
  static constexpr int kColumnStride = 128 * kChannels;  // for 16 columns
  Element* data;

  // For eight rows.
  static DEVICE i64 get_row_stride(const Size& size) { return i64((int(size.width) + 15) >> 4) * kColumnStride; }

  // `offset` Elements after the first channel of a pixel of the block's image, whose x is a multiple of 16.
  DEVICE Element* get_address(const Size& size, int y, int x, int offset) const {
    const i64 row = i64(blockIdx.z) * ((int(size.height) + 7) >> 3) + (y >> 3);
    return data + (row * get_row_stride(size) + i64(x >> 4) * kColumnStride + make_opaque(offset + 8 * (y & 7)));
  }
};

// [channel][x / 8][y][x % 8], with 16 bytes after each channel against bank conflicts.
template <int kChannels>
struct ChannelMajorTile {
  static constexpr int kHalfBytes = 16 * kTileHeight, kChannelBytes = 2 * kHalfBytes + 16;
  static constexpr int kBytes = pad_channels(kChannels) * kChannelBytes;
  char* data;

  // Starts the block's copy, with zeros in the padding channels.
  DEVICE void copy_from(const ChannelMajorTensor<kChannels>& tensor, const Size& size) const {
    for_each_vector(tensor, size, [](char* shared, Element* global, bool is_channel) {
      copy_async<16>(shared, global, is_channel ? 16 : 0);
    });
  }

  // Writes compute_chunk(chunk), which returns a transposed product's Sums, to `tensor` through this tile.
  template <class Function>
  DEVICE void write_chunks(const ChannelMajorTensor<kChannels>& tensor, const Size& size,
                           Function compute_chunk) const {
    UNROLL(chunk, count_chunks(kChannels)) store(compute_chunk(chunk), chunk, get_window(size));
    sync_block();
    for_each_vector(tensor, size, [](char* shared, Element* global, bool is_channel) {
      if (is_channel) *reinterpret_cast<uint4*>(global) = *reinterpret_cast<const uint4*>(shared);
    });
  }

  // This warp's rows.
  DEVICE Pixels<kChannels, kRowsPerWarp> load() const {
    const int lane = get_lane();
    const char* address =
        make_opaque(get_row() + (lane / 16 * 8 + lane % 8) * kChannelBytes + lane / 8 % 2 * kHalfBytes);
    Pixels<kChannels, kRowsPerWarp> pixels;
    UNROLL(row, kRowsPerWarp) UNROLL(chunk, count_chunks(kChannels)) {
      pixels.fragments[row][chunk] = load_matrices<true>(address + 16 * row + 16 * chunk * kChannelBytes);
    }
    return pixels;
  }

 private:
  // Columns to the right of the image become zeros, which are the convolution's padding.
  DEVICE void store(const Sums<kRowsPerWarp>& sums, int chunk, const Window& window) const {
    char* const address =
        make_opaque(get_row() + get_quad() * kChannelBytes + 4 * get_quad_lane()) + 16 * chunk * kChannelBytes;
    UNROLL(half, 2) {
      const int remaining = window.width - window.left - 8 * half - 2 * get_quad_lane();
      const u32 mask = remaining > 1 ? ~0u : remaining == 1 ? 0xffff : 0;
      UNROLL(row, kRowsPerWarp) {
        const float4 values = sums.halves[row][half];
        char* const target = address + 16 * row + half * kHalfBytes;
        *reinterpret_cast<u32*>(target) = pack(values.x, values.y) & mask;
        if (has_channels(kChannels, chunk, 1)) {
          *reinterpret_cast<u32*>(target + 8 * kChannelBytes) = pack(values.z, values.w) & mask;
        }
      }
    }
  }

  DEVICE char* get_row() const { return data + 16 * get_interior_segment().row; }

  template <class Function>
  DEVICE void for_each_vector(const ChannelMajorTensor<kChannels>& tensor, const Size& size, Function visit) const {
    constexpr int kVectors = 2 * kTileHeight, kStride = kThreads / kVectors;
    const Window window = get_window(size);
    const int channel = threadIdx.x / kVectors, vector = threadIdx.x % kVectors;
    char* const shared = make_opaque(data + channel * kChannelBytes + 16 * vector);
    Element* const global = tensor.get_address(size, window.top, window.left,
                                               128 * channel + vector / kTileHeight * 64 + vector % kTileHeight * 8);
    UNROLL(step, pad_channels(kChannels) / kStride) {
      const int skipped = step * kStride;
      visit(shared + skipped * kChannelBytes, global + 128 * skipped,
            skipped + kStride <= kChannels || skipped + channel < kChannels);
    }
  }
};

// A channels-last tile in shared memory, through which every (N, C, H, W) tensor enters and leaves a kernel.
//
// Only these copies know a tensor's layout. A pixel takes 16 bytes more than its padded channels, so that the eight
// rows of an ldmatrix lie in different banks.
#pragma once

#include "primitives/fragments.cuh"

// The vector width of a tensor between two of our kernels: dense and channels-last, with zeros in its padding channels.
constexpr int kPaddedLayout = 16;

template <int kChannels, int kHalo>
struct PixelTile {
  static constexpr int kPadded = pad_channels(kChannels), kChunks = count_chunks(kChannels);
  static constexpr int kRows = kTileHeight + 2 * kHalo, kColumns = kTileWidth + 2 * kHalo;
  static constexpr int kPixelBytes = 2 * kPadded + 16, kRowBytes = kColumns * kPixelBytes, kBytes = kRows * kRowBytes;
  char* data;

  DEVICE char* get_address(Position position) const {
    return data + (position.row + kHalo) * kRowBytes + (position.column + kHalo) * kPixelBytes;
  }

  // Starts the block's copy of the tile at `origin`, with zeros in the padding channels and outside `window`.
  // kVectorWidth adjacent channels are one aligned access. With 1, the tensor may have any strides.
  template <int kVectorWidth, class Bounds>
  DEVICE void copy_from_origin(const Tensor<const Element>& origin, const Bounds& window) const {
    if constexpr (kVectorWidth == 1) {
      gather_elements(origin, window);
    } else {
      constexpr int kWidth = minimum(kVectorWidth, 8), kVectors = kPadded / kWidth;
      constexpr int kReadable = kVectorWidth == kPaddedLayout ? kPadded : kChannels;
      UNROLL(step, ceil_div(kColumns * kVectors, kThreads)) {
        const int item = step * kThreads + get_thread();
        if (item >= kColumns * kVectors) break;
        const int column = u32(item) / kVectors - kHalo, channel = u32(item) % kVectors * kWidth;
        const int count = kReadable % kWidth == 0 ? kWidth : minimum(kReadable - channel, kWidth);
        char* const target = make_opaque(get_address({-kHalo, column}) + 2 * channel);
        const Element* source = origin.data + (column * origin.column_stride - kHalo * origin.row_stride + channel);
        UNROLL(row, kRows) {
          const bool is_read = (channel < kReadable) & window.contains(row - kHalo, column);
          copy_async<2 * kWidth>(target + row * kRowBytes, source, is_read ? 2 * count : 0);
          source += origin.row_stride;
        }
      }
    }
  }

  template <int kVectorWidth>
  DEVICE void copy_from(const Tensor<const Element>& tensor, const Window& window) const {
    copy_from_origin<kVectorWidth>(tensor.offset_to(window.top, window.left), window);
  }

  // One chunk of a segment. kTransposed gives (channels 0-7, pixels 0-7), (0-7, 8-15), (8-15, 0-7) and (8-15, 8-15).
  template <bool kTransposed = false>
  DEVICE uint4 load_fragment(const Segment& first, int segment, int chunk) const {
    const char* address = make_opaque(get_address(first.get_position(get_lane() % 16)) + get_lane() / 16 * 16);
    return load_matrices<kTransposed>(address + segment * kRowBytes + 32 * chunk);
  }

  // Further segments lie on the rows below `first`.
  template <int kSegments = kRowsPerWarp>
  DEVICE Pixels<kChannels, kSegments> load(const Segment& first = get_interior_segment()) const {
    Pixels<kChannels, kSegments> pixels;
    UNROLL(segment, kSegments) UNROLL(chunk, kChunks) {
      pixels.fragments[segment][chunk] = load_fragment(first, segment, chunk);
    }
    return pixels;
  }

  // sums + one chunk of this warp's rows.
  DEVICE Sums<kRowsPerWarp> add_to(const Sums<kRowsPerWarp>& sums, int chunk) const {
    Pixels<16, kRowsPerWarp> pixels;
    UNROLL(row, kRowsPerWarp) pixels.fragments[row][0] = load_fragment(get_interior_segment(), row, chunk);
    return add_chunk(sums, pixels, 0);
  }

  // It may replace pixels that this warp has loaded. The warp can read them back at once.
  template <int kSegments>
  DEVICE void store(const Pixels<kChannels, kSegments>& pixels, const Segment& first = get_interior_segment()) const {
    char* const low = make_opaque(get_address(first.get_position(get_quad())) + 4 * get_quad_lane());
    char* const high = make_opaque(get_address(first.get_position(get_quad() + 8)) + 4 * get_quad_lane());
    sync_warp();
    UNROLL(segment, kSegments) UNROLL(chunk, kChunks) UNROLL(half, 2) {
      const uint2 pairs = get_half(pixels.fragments[segment][chunk], half);
      const int offset = segment * kRowBytes + 32 * chunk + 16 * half;
      *reinterpret_cast<u32*>(low + offset) = pairs.x, *reinterpret_cast<u32*>(high + offset) = pairs.y;
    }
    sync_warp();
  }

  // Calls visit(channel, position, value) on this warp's rows within `window`. Adjacent lanes have adjacent columns.
  template <class Function>
  DEVICE void for_each_element(const Window& window, Function visit) const {
    UNROLL(row, kRowsPerWarp) {
      const Position position = {get_interior_segment().row + row, get_lane() % 16};
      if (!window.contains(position.row, position.column)) continue;
      UNROLL(chunk, kChunks) {
        const int first = 16 * chunk + get_lane() / 16 * 8;
        const auto vector = *reinterpret_cast<const Vector<Element, 8>*>(get_address(position) + 2 * first);
        UNROLL(index, 8) {
          if (16 * chunk + 8 + index < kChannels || first + index < kChannels) {
            visit(first + index, position, vector.values[index]);
          }
        }
      }
    }
  }

  // Copies this warp's rows out. A kIsPadded tensor has kPaddedLayout, and any other has adjacent columns.
  template <bool kIsPadded>
  DEVICE void copy_to(const Tensor<Element>& tensor, const Window& window) const {
    const Tensor<Element> origin = tensor.offset_to(window.top, window.left);
    if constexpr (kIsPadded) {
      UNROLL(index, kRowsPerWarp) UNROLL(step, kChunks) {
        const int item = 32 * step + get_lane(), row = get_interior_segment().row + index;
        const int column = u32(item) / (2 * kChunks);
        const uint4 vector = *reinterpret_cast<const uint4*>(get_address({row, 0}) + 16 * (item + column));
        if (window.contains(row, column))
          reinterpret_cast<uint4*>(origin.data + row * origin.row_stride)[item] = vector;
      }
    } else {
      for_each_element(window, [&](int channel, Position position, Element value) {
        origin.data[position.row * origin.row_stride + position.column + channel * origin.channel_stride] = value;
      });
    }
  }

 private:
  template <class Bounds>
  DEVICE void gather_elements(const Tensor<const Element>& origin, const Bounds& window) const {
    _Pragma("unroll 1") for (int pixel = get_thread(); pixel < kRows * kColumns; pixel += kThreads) {
      const Position position = {pixel / kColumns - kHalo, pixel % kColumns - kHalo};
      const bool is_inside = window.contains(position.row, position.column);
      const Element* source = origin.data + (position.row * origin.row_stride + position.column * origin.column_stride);
      UNROLL(group, kPadded / 8) {
        u32 pairs[4] = {};
        UNROLL(index, 8) {
          if (is_inside && 8 * group + index < kChannels) {
            pairs[index / 2] |= u32(load_read_only(&source->bits)) << index % 2 * 16;
          }
          source += origin.channel_stride;
        }
        reinterpret_cast<uint4*>(get_address(position))[group] = {pairs[0], pairs[1], pairs[2], pairs[3]};
      }
    }
  }
};

// Makes the block's copies into shared memory visible to all its threads.
DEVICE void finish_copies() {
  wait_for_copies();
  sync_block();
}

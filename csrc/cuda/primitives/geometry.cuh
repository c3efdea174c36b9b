// Threads, tiles and tensors in global memory.
//
// A block of four warps works on a tile that is 16 pixels wide. Each warp takes ROWS_PER_WARP of its rows: two share
// each load of a weight, and one keeps wide layers within the registers and shared memory.
#pragma once

#include "primitives/intrinsics.cuh"

constexpr int minimum(int a, int b) { return a < b ? a : b; }
constexpr int maximum(int a, int b) { return a > b ? a : b; }
constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// Channels are padded to whole chunks of 16, the depth of one matrix instruction.
constexpr int count_chunks(int channel_count) { return ceil_div(channel_count, 16); }
constexpr int pad_channels(int channel_count) { return 16 * count_chunks(channel_count); }

constexpr int kWarps = WARPS, kThreads = 32 * kWarps;
constexpr int kRowsPerWarp = ROWS_PER_WARP, kTileHeight = kWarps * kRowsPerWarp, kTileWidth = TILE_WIDTH;
static_assert(kWarps == 4 && kTileWidth == 16 && (kRowsPerWarp == 1 || kRowsPerWarp == 2));

DEVICE int get_thread() { return threadIdx.x; }
DEVICE int get_warp() { return threadIdx.x / 32; }
DEVICE int get_lane() { return threadIdx.x % 32; }
// In a fragment, a quad of lanes shares a row, and each of its lanes holds two adjacent columns.
DEVICE int get_quad() { return threadIdx.x % 32 / 4; }
DEVICE int get_quad_lane() { return threadIdx.x % 4; }

DEVICE float sum_over_quad(float value) {
  value += shuffle_xor(value, 1);
  return value + shuffle_xor(value, 2);
}

// The sum over a block of kBlockWarps warps, in every thread. `scratch` is shared memory for one value per warp.
template <int kBlockWarps>
DEVICE float sum_over_block(float value, float* scratch) {
  UNROLL(step, 5) value += shuffle_xor(value, 1 << step);
  if (get_lane() == 0) scratch[get_warp()] = value;
  sync_block();
  value = 0;
  UNROLL(warp, kBlockWarps) value += scratch[warp];
  return value;
}

// Hides how an offset was computed. The compiler would merge constants that are added later into its known zero bits,
// and then need a register for each address where an immediate offset would do.
DEVICE int make_opaque(int offset) {
  asm("" : "+r"(offset));
  return offset;
}
DEVICE char* make_opaque(const char* shared) { return shared_memory + make_opaque(int(shared - shared_memory)); }

DEVICE bool is_within(int index, int count) { return u32(index) < u32(count); }

DEVICE float2 unpack(u32 pair) { return {to_float(Element{u16(pair)}), to_float(Element{u16(pair >> 16)})}; }

// T is float or Element.
template <class T>
DEVICE T round_to(float value) {
  if constexpr (kIsSame<T, float>) {
    return value;
  } else {
    return Element{u16(pack(value, 0))};
  }
}

template <class T>
DEVICE float load_as_float(const T* address) {
  if constexpr (kIsSame<T, float>) {
    return load_read_only(address);
  } else {
    return to_float(T{load_read_only(&address->bits)});
  }
}

// Values that are moved with the widest accesses that their count allows.
template <class T, int kCount>
struct alignas(minimum(16, sizeof(T) * (kCount & -kCount))) Vector {
  T values[kCount];
};

// Rounds `values` to T and stores them in global memory, on the alignment of a Vector of them.
template <class T, int kCount>
DEVICE void store_rounded(T* address, const float (&values)[kCount]) {
  constexpr int kAccessWords = alignof(Vector<T, kCount>) / 4, kValuesPerWord = 4 / sizeof(T);
  const auto get_word = [&](int word) {
    if constexpr (kIsSame<T, float>) {
      return __float_as_uint(values[word]);
    } else {
      return pack(values[2 * word], values[2 * word + 1]);
    }
  };
  if constexpr (kAccessWords == 0) {
    UNROLL(index, kCount) address[index] = round_to<T>(values[index]);
  } else {
    UNROLL(access, kCount / kValuesPerWord / kAccessWords) {
      const int word = access * kAccessWords;
      if constexpr (kAccessWords == 4) {
        store_words(reinterpret_cast<uint4*>(address) + access,
                    uint4{get_word(word), get_word(word + 1), get_word(word + 2), get_word(word + 3)});
      } else if constexpr (kAccessWords == 2) {
        store_words(reinterpret_cast<uint2*>(address) + access, uint2{get_word(word), get_word(word + 1)});
      } else {
        reinterpret_cast<u32*>(address)[access] = get_word(word);
      }
    }
  }
}

struct Size {
  i64 height, width;
};

// An (N, C, H, W) tensor. Strides count elements.
template <class T>
struct Tensor {
  T* data;
  i64 image_stride, channel_stride, row_stride, column_stride;

  // The view that starts at this pixel of the block's image.
  DEVICE Tensor offset_to(int y, int x) const {
    T* const origin = data + (blockIdx.z * image_stride + y * row_stride + x * column_stride);
    return {origin, image_stride, channel_stride, row_stride, column_stride};
  }
};

// Where the block's tile lies in an image. `contains` takes coordinates within the tile.
struct Window {
  int top, left, height, width;
  DEVICE bool contains(int row, int column) const {
    return is_within(top + row, height) & is_within(left + column, width);
  }
};

DEVICE Window get_window(const Size& size) {
  return {int(blockIdx.y) * kTileHeight, int(blockIdx.x) * kTileWidth, int(size.height), int(size.width)};
}

struct Position {
  int row, column;
};

// The 16 pixels of a tile that are the rows of one matrix operand.
struct Segment {
  int row, column;
  bool is_vertical;
  // A vertical segment ends on the tile's lower halo, and repeats that pixel.
  DEVICE Position get_position(int index) const {
    return is_vertical ? Position{minimum(row + index, kTileHeight), column} : Position{row, column + index};
  }
};

// The first of this warp's rows.
DEVICE Segment get_interior_segment() { return {get_warp() * kRowsPerWarp, 0, false}; }

// Each warp takes one side of a halo of one pixel.
DEVICE Segment get_halo_segment() {
  const int warp = get_warp();
  return {warp == 1 ? kTileHeight : -1, warp == 2 ? -1 : warp == 3 ? kTileWidth : 0, warp >= 2};
}

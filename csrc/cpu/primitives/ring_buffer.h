// Ring buffers of rows, which pass values between pipeline stages within the cache.
//
// A kernel iterates over its region in blocks of kBlockRows rows. Each stage runs ahead of its consumer by the
// consumer's vertical kernel radius, and its ring buffer holds only the rows that are still to be read. Padding needs
// no branches: out-of-range rows are read from zero_row and written to discard_row, and zero_padding clears both sides
// of a row.
#pragma once

#include "primitives/regions.h"

namespace srk::SRK_ISA {

// Rows per block, which is also the height of the depthwise register tile.
constexpr int kBlockRows = 4;

inline Range get_block_rows(Index y) { return {y, y + kBlockRows}; }

// Calls body(row) for each row of the block at y that is in `rows`.
template <class Body>
SRK_INLINE void for_each_row(Index y, Range rows, const Body& body) {
  const Range block_rows = get_block_rows(y) & rows;
  for (Index row = block_rows.begin; row < block_rows.end; ++row) body(row);
}

// Calls body(y) for each row block of `rows`, starting early enough for a stage that runs `lookahead` rows ahead and
// starts `lookahead` rows above rows.begin.
template <class Body>
SRK_INLINE void for_each_row_block(Range rows, Index lookahead, const Body& body) {
  for (Index y = rows.begin - round_up(2 * lookahead, kBlockRows); y < rows.end; y += kBlockRows) body(y);
}

// The rows of one block, in several channels or in one.
template <class T>
struct BasicRowBlock {
  T rows[kBlockRows];

  const T& operator[](int r) const { return rows[r]; }

  template <class Function>
  static BasicRowBlock generate(const Function& row) {
    BasicRowBlock block;
    for (int r = 0; r < kBlockRows; ++r) block.rows[r] = row(r);
    return block;
  }

  auto select_channel(Index c) const {
    return BasicRowBlock<decltype(T::data)>::generate([&](int r) { return rows[r][c]; });
  }
};
using RowBlock = BasicRowBlock<Row>;

// Returns the channel stride: a row, the overhang of its last vector, and padding that adjacent channels share. An odd
// number of cache lines maps a pixel's channels to different cache sets.
constexpr Index get_padded_width(Index width, Index kernel_radius) {
  return (ceil_div(width + kLanes + round_up(kernel_radius, kLanes), kFloatsPerCacheLine) | 1) * kFloatsPerCacheLine;
}

// Allocates `count` floats, with padding at both ends for taps and partial vectors.
inline float* allocate_padded(Index count, Index kernel_radius, bool fills_with_zeros = false) {
  const Index gap = round_up(kernel_radius, kFloatsPerCacheLine) + kFloatsPerCacheLine;
  float* const data = allocate_scratch<float>(count + 2 * gap);
  if (fills_with_zeros) std::memset(data, 0, (count + 2 * gap) * sizeof(float));
  return data + gap;
}

// State that the ring buffers of one task share. All stages compute inner_columns. The stages whose consumers have wide
// kernels compute outer_columns, which include the halo.
struct RegionContext {
  RegionContext(Shape shape, Range columns, Index halo, Index max_channels)
      : image_rows(shape.rows()),
        inner_columns(columns & shape.columns()),
        outer_columns(inner_columns.expand(round_up(halo, kLanes)) & shape.columns()),
        zero_row(allocate_padded(max_channels * get_padded_width(outer_columns.size(), halo), halo, true)),
        discard_row(allocate_padded(max_channels * get_padded_width(outer_columns.size(), halo), halo)) {}

  const Range image_rows, inner_columns, outer_columns;
  float *const zero_row, *const discard_row;

  // Returns the row block at y of `tensor`. Rows outside `region` map to zero_row for inputs and discard_row for
  // outputs.
  template <class T>
  BasicRowBlock<BasicRow<T>> get_row_block(const TensorView<T>& tensor, const Region& region, Index y) const {
    const BasicRow<T> fallback_row{std::is_const_v<T> ? zero_row : discard_row, 0};
    return BasicRowBlock<BasicRow<T>>::generate([&](int r) {
      return region.rows.contains(y + r) ? tensor.row(region.image_index, y + r, region.columns.begin) : fallback_row;
    });
  }
};

class RingBuffer {
 public:
  // A channel_count with which all channels share one buffer, for values that are consumed immediately.
  static constexpr Index kSharedChannels = 0;

  // Holds `history_rows` rows in addition to the current block. `kernel_radius` is its consumers' horizontal radius.
  RingBuffer(const RegionContext& region_context, Index channel_count, Range rows, Range columns,
             Index history_rows = 0, Index kernel_radius = 0)
      : rows(rows & region_context.image_rows),
        columns(columns),
        region_context_(region_context),
        kernel_radius_(kernel_radius),
        depth_(min(history_rows + kBlockRows, this->rows.size())),
        channel_stride_(channel_count == kSharedChannels ? 0 : get_padded_width(columns.size(), kernel_radius)),
        row_stride_(max(channel_count, 1) * get_padded_width(columns.size(), kernel_radius)),
        data_(allocate_padded(depth_ * row_stride_, kernel_radius)) {}

  const Range rows, columns;

  Row get_read_row(Index y, Index x) const {
    return offset_to_column(rows.contains(y) ? get_slot(y) : region_context_.zero_row, x);
  }
  Row get_write_row(Index y, Index x) const {
    return offset_to_column(rows.contains(y) ? get_slot(y) : region_context_.discard_row, x);
  }

  RowBlock get_write_block(Index y) const {
    return RowBlock::generate([&](int r) { return get_write_row(y + r, columns.begin); });
  }

  // Zeroes the padding on both sides of one channel's row. `row` points to its first column.
  void zero_padding(float* row) const {
    for (Index x = 0; x < kernel_radius_; x += kLanes) store(row - x - kLanes, Vec{});
    for (Index x = 0; x < kernel_radius_; x += kLanes) store(row + columns.size() + x, Vec{});
  }

  void zero_padding(Index y, Range channel_range) const {
    const Row row = get_write_row(y, columns.begin);
    for (Index c = channel_range.begin; c < channel_range.end; ++c) zero_padding(row[c]);
  }

  // Copies the row block at y from `input`, channel by channel, which is its memory order.
  void copy_from(const InputView& input, Index image_index, Index first_channel, Index channel_count, Index y) const {
    const RowBlock targets = get_write_block(y);
    for (Index c = 0; c < channel_count; ++c) {
      for_each_row(y, rows, [&](Index row) {
        const float* const src = input.row(image_index, row, columns.begin)[first_channel + c];
        float* const dst = targets[row - y][c];
        copy_row_padded(src, columns.size(), dst);
        zero_padding(dst);
      });
    }
  }

  // Copies the first `channel_count` channels of the row block at y, clipped to `region`, to `output`.
  void copy_to(const OutputView& output, const Region& region, Index channel_count, Index y) const {
    const RowBlock sources = RowBlock::generate([&](int r) { return get_read_row(y + r, region.columns.begin); });
    for (Index c = 0; c < channel_count; ++c) {
      for_each_row(y, region.rows, [&](Index row) {
        const float* const src = sources[row - y][c];
        float* const dst = output.row(region.image_index, row, region.columns.begin)[c];
        copy_floats(src, region.columns.size(), dst);
      });
    }
  }

 private:
  float* get_slot(Index y) const { return data_ + static_cast<std::uint32_t>(y - rows.begin) % depth_ * row_stride_; }
  Row offset_to_column(float* row, Index x) const { return {row + (x - columns.begin), channel_stride_}; }

  const RegionContext& region_context_;
  const Index kernel_radius_;
  const std::uint32_t depth_;
  const Index channel_stride_, row_stride_;
  float* const data_;
};

}  // namespace srk::SRK_ISA

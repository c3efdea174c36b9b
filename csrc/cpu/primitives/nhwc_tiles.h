// Padded NHWC buffers, divided into tiles of 4 x 4 pixels, for the Winograd convolution.
//
// All threads process one band of tiles, one layer at a time, so nothing is recomputed and a layer's weights stay in
// each core's cache. Each layer runs one tile row behind its producer, with a ring buffer between them. Tile rows are
// numbered consecutively across the images of a batch.
#pragma once

#include "primitives/layouts.h"

namespace srk::SRK_ISA {

constexpr Index kTileSize = 4;

class TileGrid {
 public:
  TileGrid(const KernelContext& context, Shape shape, bool is_single_band = false)
      : shape(shape),
        tile_rows(ceil_div(shape.height, kTileSize)),
        tile_columns(ceil_div(shape.width, kTileSize)),
        band_rows(is_single_band ? shape.batch_size * tile_rows
                                 : ceil_div(kBandTiles * context.thread_count(), tile_columns)),
        context_(context) {}

  const Shape shape;
  const Index tile_rows, tile_columns;  // per image
  const Index band_rows;                // tile rows per band

  // Calls body(tile rows) for each band, until a layer that runs `lag` tile rows behind has finished.
  template <class Body>
  void for_each_band(Index lag, const Body& body) const {
    for (Index row = 0; row < shape.batch_size * tile_rows + lag; row += band_rows) body(Range{row, row + band_rows});
  }

  // Calls body(tile range) in parallel for the tiles of `rows`. A range has at most max_units * unit_size tiles.
  template <class Body>
  void for_each_tile_range(Range rows, Index unit_size, Index max_units, const Body& body) const {
    rows = rows & Range{0, shape.batch_size * tile_rows};
    if (rows.empty()) return;
    const Range all_tiles{rows.begin * tile_columns, rows.end * tile_columns};
    const Index unit_count = ceil_div(all_tiles.size(), unit_size);
    const Index task_count = min(unit_count, round_up(ceil_div(unit_count, max_units), context_.thread_count()));
    context_.parallel_for(task_count, [&](Index task) {
      body(Range{all_tiles.begin + unit_count * task / task_count * unit_size,
                 all_tiles.begin + unit_count * (task + 1) / task_count * unit_size} &
           all_tiles);
    });
  }

  // Calls body(region) on the pixels of each tile row in `tile_range`.
  template <class Body>
  void for_each_tile_row(Range tile_range, const Body& body) const {
    for (Index row = tile_range.begin / tile_columns; row * tile_columns < tile_range.end; ++row) {
      const Range row_tiles = tile_range.shift(-row * tile_columns) & Range{0, tile_columns};
      const Index top = row % tile_rows * kTileSize;
      body(Region{row / tile_rows, Range{top, top + kTileSize} & shape.rows(),
                  Range{row_tiles.begin * kTileSize, row_tiles.end * kTileSize} & shape.columns()});
    }
  }

 private:
  // Tiles per thread and band. Fewer add barrier overhead, and more evict the ring buffers from the L3 cache.
  static constexpr Index kBandTiles = 96;

  const KernelContext& context_;
};

// A ring buffer of NHWC rows that all threads share. Pixels outside the image read as zeros.
class NhwcBuffer {
 public:
  NhwcBuffer(const TileGrid& tiles, Index channel_count)
      : channel_count(channel_count),
        stride(round_up(channel_count, kLanes)),
        tiles_(tiles),
        depth_(min((tiles.band_rows + 1) * kTileSize + 1, tiles.shape.batch_size * tiles.tile_rows * kTileSize)),
        // One pixel of padding on each side, and one more for vectors that start at an unaligned channel.
        row_stride_((tiles.tile_columns * kTileSize + 3) * stride),
        data_(allocate_scratch<float>((depth_ + 1) * row_stride_)) {
    for (Index slot = 0; slot <= depth_; ++slot) {
      float* const row = data_ + slot * row_stride_;
      const Index end = slot < depth_ ? (1 + tiles.shape.width) * stride : 0;
      std::memset(row, 0, stride * sizeof(float));
      std::memset(row + end, 0, (row_stride_ - end) * sizeof(float));
    }
  }

  const Index channel_count, stride;

  float* get_pixel(Index image_index, Index y, Index x) const {
    const Index slot =
        tiles_.shape.rows().contains(y) ? (image_index * tiles_.tile_rows * kTileSize + y) % depth_ : depth_;
    return data_ + slot * row_stride_ + (1 + x) * stride;
  }

  // Copies `region` of the NCHW tensor `src`, or adds it if Accumulates.
  template <bool Accumulates>
  void pack(const InputView& src, const Region& region) const {
    for (Index c = 0; c < channel_count; c += kLanes) {
      for (Index y = region.rows.begin; y < region.rows.end; ++y) {
        const BasicRow<const float> planes = src.row(region.image_index, y, region.columns.begin).skip_channels(c);
        const Row pixels{get_pixel(region.image_index, y, region.columns.begin) + c, stride};
        for_each_vector(region.columns.size(), [&, count = channel_count - c](Index x, Index width) SRK_ALWAYS_INLINE {
          for_each_column(planes.shift(x), count, width, [&](int i, Vec v) SRK_ALWAYS_INLINE {
            store(pixels[x + i], Accumulates ? v + load(pixels[x + i]) : v);
          });
        });
      }
    }
  }

  // Copies the first `copied_channels` channels of `region` to the NCHW tensor `dst`.
  void unpack(const Region& region, Index copied_channels, const OutputView& dst) const {
    const Index x = region.columns.begin;
    for (Index y = region.rows.begin; y < region.rows.end; ++y) {
      copy_pixels_to_planes({get_pixel(region.image_index, y, x), stride}, copied_channels, region.columns.size(),
                            dst.row(region.image_index, y, x));
    }
  }

 private:
  const TileGrid& tiles_;
  const Index depth_, row_stride_;
  float* const data_;  // the last row is all zeros
};

// Runs body(region) in parallel over the tile rows `rows`, in regions wide enough for sequential memory access.
template <class Body>
void for_each_streaming_region(const TileGrid& tiles, Range rows, const Body& body) {
  tiles.for_each_tile_range(rows, kFloatsPerCacheLine / kTileSize, 24,
                            [&](Range tile_range) { tiles.for_each_tile_row(tile_range, body); });
}

}  // namespace srk::SRK_ISA

// A FECAN block's statistics, with each row as one partition. A block walks along its row, and folds it into tiles.
#include "ops/hfem_entry.cuh"
#include "primitives/pixel_tile.cuh"

using Tile = PixelTile<CHANNELS, 0>;

struct Arguments {
  Tensor<const Element> x;
  Statistics<GATE_LENGTH> statistics;
  Size size;
  const EntryWeights* entry;
};

struct FoldedRow {
  int pixel_count;
  DEVICE bool contains(int row, int column) const { return row * kTileWidth + column < pixel_count; }
};

KERNEL(kThreads, Tile::kBytes + sizeof(MomentScratch<CHANNELS>)) {
  const Tile tile{shared_memory};
  auto& scratch = *reinterpret_cast<MomentScratch<CHANNELS>*>(shared_memory + Tile::kBytes);
  const int width = arguments.size.width;
  Moment total = {};
  _Pragma("unroll 1") for (int left = 0; left < width; left += kTileHeight * kTileWidth) {
    const FoldedRow window = {width - left};
    Tensor<const Element> origin = arguments.x.offset_to(blockIdx.x, left);
    origin.row_stride = kTileWidth * origin.column_stride;
    tile.copy_from_origin<X_VECTOR_WIDTH>(origin, window);
    finish_copies();
    total = total.merge(arguments.entry->compute_moment(scratch, window, tile.load()));
  }
  if (get_thread() < CHANNELS) arguments.statistics.store(get_thread(), blockIdx.x, total);
}

// The statistics of a tensor with any strides, with each tile as one partition.
#include "primitives/moments.cuh"
#include "primitives/pixel_tile.cuh"

using Tile = PixelTile<CHANNELS, 0>;

struct Arguments {
  Tensor<const Element> x;
  Statistics<GATE_LENGTH> statistics;
  Size size;
};

KERNEL(kThreads, Tile::kBytes + sizeof(MomentScratch<CHANNELS>)) {
  const Window window = get_window(arguments.size);
  const Tile tile{shared_memory};
  tile.copy_from<X_VECTOR_WIDTH>(arguments.x, window);
  finish_copies();

  auto& scratch = *reinterpret_cast<MomentScratch<CHANNELS>*>(shared_memory + Tile::kBytes);
  arguments.statistics.store_tile(
      CHANNELS, compute_tile_moment(scratch, window, [&](int chunk) {
        Sums<kRowsPerWarp> values;
        UNROLL(row, kRowsPerWarp) {
          const uint4 fragment = tile.load_fragment<true>(get_interior_segment(), row, chunk);
          const float2 a = unpack(fragment.x), b = unpack(fragment.y), c = unpack(fragment.z), d = unpack(fragment.w);
          values.halves[row][0] = {a.x, a.y, c.x, c.y}, values.halves[row][1] = {b.x, b.y, d.x, d.y};
        }
        return values;
      }));
}

// A FECAN block's first two layers, whose result shuffle attention takes its statistics from.
#pragma once

#include "primitives/layer_norm.cuh"
#include "primitives/linear.cuh"
#include "primitives/moments.cuh"

struct EntryWeights {
  LayerNorm<CHANNELS> norm;
  Linear<CHANNELS, CHANNELS, true> proj_in;

  DEVICE void pack_layers(Scheduler& scheduler, const Layer& norm_layer, const Layer& proj_in_layer) {
    norm.pack_layer(scheduler, norm_layer);
    proj_in.pack_layer(scheduler, proj_in_layer);
  }

  // As compute_tile_moment, for the block's input `x0`.
  template <class Bounds>
  DEVICE Moment compute_moment(MomentScratch<CHANNELS>& scratch, const Bounds& window,
                               const Pixels<CHANNELS, kRowsPerWarp>& x0) const {
    const auto n = norm.apply(x0);
    return compute_tile_moment(scratch, window, [&](int chunk) { return proj_in.apply(n, chunk); });
  }
};

// With FEEDS_BLOCK, the kernel that writes a block's input also takes its statistics, which saves a pass.
#if FEEDS_BLOCK
struct NextBlock {
  const EntryWeights* entry;
  Statistics<GATE_LENGTH> statistics;

  DEVICE void store_statistics(char* scratch, const Window& window, const Pixels<CHANNELS, kRowsPerWarp>& x0) const {
    statistics.store_tile(CHANNELS,
                          entry->compute_moment(*reinterpret_cast<MomentScratch<CHANNELS>*>(scratch), window, x0));
  }
};
#endif

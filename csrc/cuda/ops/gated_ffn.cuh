// The gated feed-forward network's parameters and packed weights.
#pragma once

#include "primitives/depthwise.cuh"

struct GatedFfnParameters {
  Layer proj_in, gate, proj_out;
};

template <int kChannels, int kHiddenChannels>
struct GatedFfnWeights {
  Linear<kChannels, kHiddenChannels> u, v;
  Depthwise<kHiddenChannels> gate;
  Linear<kHiddenChannels, kChannels> proj_out;

  DEVICE void pack_layers(Scheduler& scheduler, const GatedFfnParameters& layers) {
    u.pack_layer(scheduler, layers.proj_in, kHalf);
    v.pack_layer(scheduler, layers.proj_in, kHalf, kHiddenChannels);
    gate.pack_layer(scheduler, layers.gate);
    proj_out.pack_layer(scheduler, layers.proj_out);
  }
};

// The parameters and packed weights of FECAN's first and last convolutions.
#pragma once

#include "primitives/image_tile.cuh"

constexpr int kSubpixels = COLORS * SCALE * SCALE;

using HeadWeights = ImageConvolution<COLORS, CHANNELS>;
// Its inputs are the nine taps' padded channels.
using UpsampleWeights = Linear<9 * pad_channels(CHANNELS), kSubpixels>;

struct ReconstructParameters {
  Layer head, upsample;
};

struct ReconstructWeights {
  HeadWeights* head;
  UpsampleWeights* upsample;
};
EXPORT(head_bytes, sizeof(HeadWeights));
EXPORT(upsample_bytes, sizeof(UpsampleWeights));

DEVICE void pack_reconstruct(Scheduler& scheduler, const ReconstructWeights& weights,
                             const ReconstructParameters& layers) {
  weights.head->pack_layer(scheduler, layers.head);
  const auto get_weight = [&](int output, int input) {
    const int tap = input / pad_channels(CHANNELS), channel = input % pad_channels(CHANNELS);
    return channel < CHANNELS ? layers.upsample.weight[(output * CHANNELS + channel) * 9 + tap] : 0.f;
  };
  weights.upsample->pack_from(scheduler, get_weight, [&](int output) { return layers.upsample.bias[output]; });
}

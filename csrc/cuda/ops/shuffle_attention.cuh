// Shuffle attention's parameters.
#pragma once

#include "primitives/moments.cuh"
#include "primitives/packing.cuh"

struct AttentionParameters {
  Values channel_weight, channel_bias, spatial_weight, spatial_bias;
  Layer norm;
};

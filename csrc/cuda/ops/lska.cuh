// Large separable kernel attention's parameters.
#pragma once

#include "primitives/separable.cuh"

struct LskaParameters : SeparableParameters {
  Layer mix;
};

// The parameters and packed weights of FECAN's tail, proj_out(t * lska(t)) with t = gelu(proj_in(x)).
//
//   lskat_input_fwd      x -> t
//   separable_conv_fwd   t -> filtered
//   lskat_output_fwd     t, filtered -> out
#pragma once

#include "ops/lska.cuh"
#include "primitives/linear.cuh"

struct LskatParameters {
  Layer proj_in;
  LskaParameters lska;
  Layer proj_out;
};

struct LskatLinearWeights {
  Linear<CHANNELS, CHANNELS, true> proj_in;
  Linear<CHANNELS, CHANNELS> mix, proj_out;
};

struct LskatWeights {
  LskatLinearWeights* tail_linear;
  SeparableWeights* tail_separable;
};
EXPORT(tail_linear_bytes, sizeof(LskatLinearWeights));
EXPORT(tail_separable_bytes, CHANNELS * sizeof(SeparableWeights));

template <class Shape>
DEVICE void pack_lskat(Scheduler& scheduler, const LskatWeights& weights, const LskatParameters& layers,
                       const Size& size) {
  weights.tail_linear->proj_in.pack_layer(scheduler, layers.proj_in, kHalf);
  weights.tail_linear->mix.pack_layer(scheduler, layers.lska.mix);
  weights.tail_linear->proj_out.pack_layer(scheduler, layers.proj_out);
  pack_separable<Shape>(scheduler, weights.tail_separable, layers.lska, CHANNELS, size);
}

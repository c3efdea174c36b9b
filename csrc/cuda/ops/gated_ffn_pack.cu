#include "ops/gated_ffn.cuh"

using Weights = GatedFfnWeights<CHANNELS, HIDDEN_CHANNELS>;
EXPORT(ffn_bytes, sizeof(Weights));

struct Arguments {
  GatedFfnParameters parameters;
  struct {
    Weights* ffn;
  } weights;
  Size size;
};

KERNEL(kPackThreads, 0) {
  Scheduler scheduler;
  arguments.weights.ffn->pack_layers(scheduler, arguments.parameters);
}

#include "primitives/separable.cuh"

EXPORT(separable_bytes, CHANNELS * sizeof(SeparableWeights));

struct Arguments {
  SeparableParameters parameters;
  struct {
    SeparableWeights* separable;
  } weights;
  Size size;
};

KERNEL(kPackThreads, 0) {
  Scheduler scheduler;
  pack_separable<BRANCHES>(scheduler, arguments.weights.separable, arguments.parameters, CHANNELS, arguments.size);
}

#include "ops/reconstruct.cuh"

struct Arguments {
  ReconstructParameters parameters;
  ReconstructWeights weights;
  Size size;
};

KERNEL(kPackThreads, 0) {
  Scheduler scheduler;
  pack_reconstruct(scheduler, arguments.weights, arguments.parameters);
}

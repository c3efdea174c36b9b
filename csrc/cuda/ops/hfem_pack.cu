#include "ops/hfem.cuh"

struct Arguments {
  HfemParameters parameters;
  HfemWeights weights;
  Size size;
};

KERNEL(kPackThreads, 0) {
  Scheduler scheduler;
  pack_hfem(scheduler, arguments.weights, arguments.parameters, arguments.size);
}

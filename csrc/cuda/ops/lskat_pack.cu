#include "ops/lskat.cuh"

struct Arguments {
  LskatParameters parameters;
  LskatWeights weights;
  Size size;
};

KERNEL(kPackThreads, 0) {
  Scheduler scheduler;
  pack_lskat<TAIL>(scheduler, arguments.weights, arguments.parameters, arguments.size);
}

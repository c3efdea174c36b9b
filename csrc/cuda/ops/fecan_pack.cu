// Packs up to BLOCKS_PER_LAUNCH of FECAN's blocks, as many as 4 KB of arguments can name. Row `block_count` of the
// grid, if there is one, packs the network's other layers.
#include "ops/hfem.cuh"
#include "ops/lskat.cuh"
#include "ops/reconstruct.cuh"

struct Arguments {
  struct Parameters : ReconstructParameters {
    HfemParameters blocks[BLOCKS_PER_LAUNCH];
    LskatParameters tail;
  } parameters;
  struct Weights : ReconstructWeights, LskatWeights {
    HfemWeights blocks[BLOCKS_PER_LAUNCH];
  } weights;
  Size size;
  i64 block_count;
};

KERNEL(kPackThreads, 0) {
  Scheduler scheduler;
  if (blockIdx.y < arguments.block_count) {
    pack_hfem(scheduler, arguments.weights.blocks[blockIdx.y], arguments.parameters.blocks[blockIdx.y], arguments.size);
  } else {
    pack_lskat<TAIL>(scheduler, arguments.weights, arguments.parameters.tail, arguments.size);
    pack_reconstruct(scheduler, arguments.weights, arguments.parameters);
  }
}

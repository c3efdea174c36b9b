#include "primitives/image_tile.cuh"

using Weights = ImageConvolution<COLORS, CHANNELS>;
EXPORT(head_bytes, sizeof(Weights));

struct Arguments {
  struct {
    Layer conv;
  } parameters;
  struct {
    Weights* head;
  } weights;
  Size size;
};

KERNEL(kPackThreads, 0) {
  Scheduler scheduler;
  arguments.weights.head->pack_layer(scheduler, arguments.parameters.conv);
}

#include "ops/hfem_entry.cuh"

EXPORT(entry_bytes, sizeof(EntryWeights));

struct Arguments {
  struct {
    Layer norm1;
    struct {
      Layer proj_in;
    } esa;
  } parameters;
  struct {
    EntryWeights* entry;
  } weights;
  Size size;
};

KERNEL(kPackThreads, 0) {
  Scheduler scheduler;
  arguments.weights.entry->pack_layers(scheduler, arguments.parameters.norm1, arguments.parameters.esa.proj_in);
}

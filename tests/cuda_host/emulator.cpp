// The emulator's shared library. It is one translation unit, so that the scheduler is inlined into each collective.
#include "collectives.h"
#include "sanitizer.h"

namespace emulator {

Builtins builtins;

Export::Export(const char* name, long long value, const Export*& last) : name(name), value(value), previous(last) {
  last = this;
}

static void run_grid() {
  if (launch->thread_count < 1 || launch->thread_count > kMaxThreads || launch->thread_count % kWarpSize)
    fail("expected thread_count to be a multiple of 32 up to 1024, got %lld", launch->thread_count);
  initialize_scheduler();
  initialize_memory();
  const uint3 grid = {unsigned(launch->grid[0]), unsigned(launch->grid[1]), unsigned(launch->grid[2])};
  builtins.grid_size = grid;
  const long long block_count = launch->grid[0] * launch->grid[1] * launch->grid[2];
  for (long long index = 0; index < block_count; ++index) {
    const long long block = launch->reverse_warps ? block_count - 1 - index : index;
    const long long row = block / grid.x;
    builtins.block_index = {unsigned(block % grid.x), unsigned(row % grid.y), unsigned(row / grid.y)};
    reset_block_memory();
    run_block();
  }
  check_shared_red_zones();
}

// Fills the results of `description`. Its `error` stays empty unless a check fails. Not thread-safe.
extern "C" __attribute__((visibility("default"))) void run_launch(Launch* description) {
  const FaultHandler fault_handler;
  launch = description;
  if (!sigsetjmp(failure_target, 1)) run_grid();
  launch = nullptr;
}

}  // namespace emulator

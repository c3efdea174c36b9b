// Runs a block with one fiber per thread. A warp runs alone until its next block barrier, so that a missing barrier
// reads stale data in one of the two warp orders. Its lanes run one after another from each collective to the next.
#pragma once

#include <sys/mman.h>

#include "fiber.h"
#include "launch.h"

namespace emulator {

// Where a lane waits for the rest of its warp.
struct Site {
  const char* operation;
  int line;
  bool operator!=(const Site& other) const { return operation != other.operation || line != other.line; }
};
inline constexpr char kBlockBarrier[] = "sync_block", kKernelEnd[] = "the end of the kernel";

constexpr long kStackBytes = 256 << 10, kStackGuardBytes = 64 << 10;

inline char* stacks;
inline void *scheduler_fiber, *thread_fibers[kMaxThreads];
inline int arrived_lane_count;
inline Site warp_site;

// A warp executes a COUNT_POINT as often as the lane that reaches it most often between two collectives.
inline int lane_counts[kCountPoints], warp_counts[kCountPoints];
inline unsigned lane_count_mask, warp_count_mask;

void count_point(int index) {
  if (index < 1 || index >= kCountPoints) fail("expected a COUNT_POINT from 1 to 15, got %d", index);
  lane_count_mask |= 1u << index;
  if (++lane_counts[index] > warp_counts[index]) ++warp_counts[index], ++launch->counts[index];
}

inline void clear_counts(int* counts, unsigned& mask) {
  for (; mask; mask &= mask - 1) counts[__builtin_ctz(mask)] = 0;
}

inline int get_lane() { return builtins.thread_index.x % kWarpSize; }
inline int get_first_lane() { return launch->reverse_lanes ? kWarpSize - 1 : 0; }

// Records this lane's arrival, and returns whether it is the last of its warp.
inline bool arrive(Site site) {
  if (arrived_lane_count == 0) warp_site = site;
  if (site != warp_site)
    fail("divergent warp: this lane reached %s (line %d) while others wait at %s (line %d)", site.operation, site.line,
         warp_site.operation, warp_site.line);
  warp_count_mask |= lane_count_mask;
  clear_counts(lane_counts, lane_count_mask);
  if (++arrived_lane_count < kWarpSize) return false;
  arrived_lane_count = 0;
  clear_counts(warp_counts, warp_count_mask);
  return true;
}

// Continues the next lane of this warp, or the first one after the last.
inline void yield_to_next_lane() {
  const unsigned thread = builtins.thread_index.x;
  const unsigned next = thread / kWarpSize * kWarpSize + (thread + (launch->reverse_lanes ? -1 : 1)) % kWarpSize;
  builtins.thread_index.x = next;
  switch_fiber(&thread_fibers[thread], thread_fibers[next]);
}

// Returns once every lane has arrived and the last of them has called `compute`.
template <class Compute>
inline void run_collective(Site site, Compute compute) {
  if (arrive(site)) compute();
  yield_to_next_lane();
}

inline void suspend_warp(Site site) {
  if (!arrive(site)) return yield_to_next_lane();
  switch_fiber(&thread_fibers[builtins.thread_index.x], scheduler_fiber);
}

void sync_block(int line) { suspend_warp({kBlockBarrier, line}); }

inline void run_thread() {
  launch->module->run_thread(launch->arguments);
  suspend_warp({kKernelEnd, 0});
}

inline void initialize_scheduler() {
  if (!stacks) {
    void* memory = mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) fail("mmap of the fibers' stacks failed");
    stacks = static_cast<char*>(memory);
    for (int thread = 0; thread < kMaxThreads; ++thread)
      mprotect(stacks + thread * kStackBytes, kStackGuardBytes, PROT_NONE);
  }
  // A failed launch leaves these set.
  arrived_lane_count = 0;
  clear_counts(lane_counts, lane_count_mask = 0xffff);
  clear_counts(warp_counts, warp_count_mask = 0xffff);
}

inline void run_block() {
  const int warp_count = launch->thread_count / kWarpSize;
  launch->counts[0] += warp_count;
  for (int thread = 0; thread < launch->thread_count; ++thread) {
    const int stagger = thread % kWarpSize * 1152;  // keeps the lanes' frames in different cache sets
    thread_fibers[thread] = create_fiber(stacks + (thread + 1) * kStackBytes - stagger, run_thread);
  }
  Site block_site = {};
  do {
    for (int index = 0; index < warp_count; ++index) {
      const int warp = launch->reverse_warps ? warp_count - 1 - index : index;
      builtins.thread_index.x = warp * kWarpSize + get_first_lane();
      switch_fiber(&scheduler_fiber, thread_fibers[builtins.thread_index.x]);
      if (index == 0) block_site = warp_site;
      if (warp_site != block_site)
        fail("divergent block: this warp reached %s (line %d) while others wait at %s (line %d)", warp_site.operation,
             warp_site.line, block_site.operation, block_site.line);
    }
  } while (block_site.operation != kKernelEnd);
}

}  // namespace emulator

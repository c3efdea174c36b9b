// A loop of independent fused multiply-adds on every thread, which measures peak throughput for the benchmarks.
#pragma once

#include "primitives/pointwise.h"

namespace srk::SRK_ISA {

// "one" holds 1.0, and iteration_count is below 2^24. Every multiply-add adds 1 to a lane, so each thread's element of
// "out" is the number that it executed.
inline void fma_peak(KernelContext& context) {
  const Vec one = splat(*context.read_input_pointer("one"));
  float* const fma_counts = context.read_output_pointer("out");
  const Index iteration_count = context.read_int("iteration_count");

  context.parallel_for(context.thread_count(), [&](Index task) {
    constexpr int kAccumulatorCount = kTileOutputs * kTileVectors;
    Vec sums[kAccumulatorCount];
    SRK_UNROLL
    for (int i = 0; i < kAccumulatorCount; ++i) sums[i] = splat(i);  // the compiler would merge equal accumulators
    for (Index n = 0; n < iteration_count; ++n) {
      SRK_UNROLL
      for (int i = 0; i < kAccumulatorCount; ++i) sums[i] = sums[i] * one + one;
    }
    Vec total = {};
    SRK_UNROLL
    for (int i = 0; i < kAccumulatorCount; ++i) total += sums[i] - splat(i);
    fma_counts[task] = sum_lanes(total);
  });
}

}  // namespace srk::SRK_ISA

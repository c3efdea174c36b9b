// The instructions without parameters: copy, broadcast and sum reduction.
#pragma once

#include "backward/instruction.h"

namespace srk::SRK_ISA::backward {

inline void run_copy(const Instruction& instruction, Range pixels) {
  for (Index c = 0; c < instruction.out.channel_count; ++c) {
    instruction.epilogue[0].apply(instruction.source, instruction.out, {c, c + 1}, pixels);
    instruction.apply_epilogue({c, c + 1}, pixels, 1);
  }
}

inline void broadcast_channel(const Instruction& instruction, Index c) {
  const WorkspaceView in = instruction.source, out = instruction.out;
  const auto fill = [&](int fused_op_count, const auto& combine) SRK_ALWAYS_INLINE {
    for (Index y = 0; y < out.height; ++y) {
      const float* const src = in[c] + (in.height > 1) * y * in.width;
      const float* const operand = instruction.epilogue[0].operand[c] + y * out.width;
      float* const dst = out[c] + y * out.width;
      const Vec constant = splat(*src);
      // A row's last vector may overlap the next row, which is written later.
      for_each_vector(min(round_up(out.width, kLanes), out.pixel_count() - y * out.width),
                      [&](Index x, Index n) SRK_ALWAYS_INLINE {
                        store(dst + x, combine(in.width > 1 ? load(src + x) : constant, operand + x, n), n);
                      });
    }
    instruction.apply_epilogue({c, c + 1}, {0, out.pixel_count()}, fused_op_count);
  };
  if (instruction.epilogue[0].op == ElementwiseOp::kAdd) {
    return fill(1, [](Vec v, auto operand, Index n) { return v + load(operand, n); });
  }
  if (instruction.epilogue[0].op == ElementwiseOp::kMultiply) {
    return fill(1, [](Vec v, auto operand, Index n) { return v * load(operand, n); });
  }
  fill(0, [](Vec v, auto, Index) { return v; });
}

template <bool HasFactor>
void reduce_channel(const Instruction& instruction, Index c) {
  constexpr Index kRowsPerPartialSum = 32;  // blocked summation limits the rounding error on tall images
  const WorkspaceView in = instruction.source, out = instruction.out;
  const Index length = in.pixel_count() / out.pixel_count();
  const float divisor = instruction.options[0];
  const auto term = [values = in[c], factors = instruction.saved[c]](Index p, Index count) SRK_ALWAYS_INLINE {
    return HasFactor ? load(values + p, count) * load(factors + p, count) : load(values + p, count);
  };
  if (out.width == 1 || out.height == in.height) {
    for (Index i = 0; i < out.pixel_count(); ++i) {
      const float sum =
          sum_terms(length, [&](Index x, Index count) SRK_ALWAYS_INLINE { return term(i * length + x, count); });
      out[c][i] = sum / divisor;
    }
    return;
  }
  float* const partial_sums = allocate_scratch<float>(round_up(in.width, kLanes));
  for (Index top = 0; top < in.height; top += kRowsPerPartialSum) {
    const Index bottom = min(top + kRowsPerPartialSum, in.height);
    std::memset(partial_sums, 0, round_up(in.width, kLanes) * sizeof(float));
    for (Index y = top; y < bottom; ++y) {
      for_each_vector(in.width, [&](Index x, Index n) SRK_ALWAYS_INLINE {
        store(partial_sums + x, load(partial_sums + x) + term(y * in.width + x, n));
      });
    }
    for (Index x = 0; x < in.width; x += kLanes) {
      const Vec sum = top ? load(out[c] + x) + load(partial_sums + x) : load(partial_sums + x);
      store(out[c] + x, bottom < in.height ? sum : sum / divisor);
    }
  }
}

inline void run_broadcast(const KernelContext& context, const Instruction& instruction) {
  parallel_for_channels(context, instruction.out, [&](Index c) { broadcast_channel(instruction, c); });
}

inline void run_reduce_sum(const KernelContext& context, const Instruction& instruction) {
  parallel_for_channels(context, instruction.source, [&](Index c) {
    instruction.saved ? reduce_channel<true>(instruction, c) : reduce_channel<false>(instruction, c);
  });
}

}  // namespace srk::SRK_ISA::backward

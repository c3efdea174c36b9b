// The parameters of a FECAN block, read in the order of the signature in sr_kernels/ops/hfem.
#pragma once

#include "ops/common/attention.h"
#include "ops/common/ffn.h"
#include "ops/common/separable_conv.h"

namespace srk::SRK_ISA {

struct BranchWeights {
  SeparableConvWeights separable_conv;
  Linear mix;
  Depthwise gate;
};

struct HfemWeights {
  static constexpr Index kMaxBranches = 8;

  HfemWeights(KernelContext& context, Index channel_count, Index group_count)
      : channel_count(channel_count),
        branch_count(context.count_remaining_ints() / 3),
        channels_per_branch(channel_count / branch_count) {
    if (branch_count > kMaxBranches) throw_invalid_argument("hfem: the CPU kernel takes at most 8 branches");
    norm1 = LayerNorm::read(context, "norm1", channel_count);
    esa_in = Linear::read(context, "esa.proj_in", channel_count, channel_count);
    attention = Attention::read(context, "esa.attention", channel_count, group_count);
    esa_out = Linear::read(context, "esa.proj_out", 2 * channel_count, channel_count);
    for (Index j = 0; j < branch_count; ++j) {
      const Name prefix = Name("mlska.branches") / j;
      const SeparableConvWeights separable_conv =
          SeparableConvWeights::read(context, prefix / "lska", Name("branches") / j);
      const Index kernel_size = separable_conv.local_h.width;
      branches[j] = {separable_conv,
                     Linear::read(context, prefix / "lska.mix", channels_per_branch, channels_per_branch),
                     Depthwise::read(context, prefix / "gate", kernel_size, kernel_size)};
      halo = max(halo, separable_conv.halo());
      gate_radius = max(gate_radius, kernel_size / 2);
    }
    mix = Linear::read(context, "mlska.mix", channel_count, channel_count);
    mlska_out = Linear::read(context, "mlska.proj_out", channel_count, channel_count);
    rcc = Depthwise::read(context, "rcc", 3, 3);
    norm2 = LayerNorm::read(context, "norm2", channel_count);
    sgff = FfnWeights::read(context, "sgff", channel_count, channel_count, 3);
    fcb = Depthwise::read(context, "fcb", 3, 3);
  }

  Index channel_count, branch_count, channels_per_branch, halo = 1, gate_radius = 0;
  LayerNorm norm1, norm2;
  Linear esa_in, esa_out, mix, mlska_out;
  Attention attention;
  BranchWeights branches[kMaxBranches];
  Depthwise rcc, fcb;
  FfnWeights sgff;
};

}  // namespace srk::SRK_ISA

// Coordinate attention as a standalone op.
#pragma once

#include "ops/common/pooled_attention.h"

namespace srk::SRK_ISA {

inline void coordinate_attention(KernelContext& context) {
  const InputView in = read_input(context);
  const Shape shape = in.shape;
  const PooledAttentionWeights weights =
      PooledAttentionWeights::read(context, {}, true, shape.channel_count, context.read_int("hidden_channels"));
  const OutputView out = read_output(context, shape);

  const PooledAttention attention(context, weights, in);
  context.parallel_for(shape.batch_size * shape.channel_count, [&](Index task) {
    const Index image_index = task / shape.channel_count, c = task % shape.channel_count;
    for (Index y = 0; y < shape.height; ++y) {
      attention.apply(in.row(image_index, y, 0)[c], image_index, c, y, 0, shape.width,
                      [dst = out.row(image_index, y, 0)[c]](Index x, Vec v, Index count) { store(dst + x, v, count); });
    }
  });
}

}  // namespace srk::SRK_ISA

// Shuffle attention as a standalone op. A task is one channel of one image, so its second pass hits the cache.
#pragma once

#include "ops/common/attention.h"
#include "primitives/regions.h"

namespace srk::SRK_ISA {

inline void shuffle_attention(KernelContext& context) {
  const InputView in = read_input(context);
  const Shape shape = in.shape;
  const Attention attention = Attention::read(context, {}, shape.channel_count, context.read_int("groups"));
  const OutputView out = read_output(context, shape);
  const Index pixel_count = shape.height * shape.width;

  context.parallel_for(shape.batch_size * shape.channel_count, [&](Index task) {
    const Index image_index = task / shape.channel_count, c = task % shape.channel_count;
    const float* src = in.row(image_index, 0, 0)[c];
    float* dst = out.row(image_index, 0, 0)[attention.get_shuffled_channel(c)];
    const Moments moments =
        attention.is_spatial(c) ? Moments::compute<true>(src, pixel_count) : Moments::compute<false>(src, pixel_count);
    attention.compute_gate(c, moments).dispatch_function([&](const auto& apply_gate) {
      for_each_vector(pixel_count,
                      [&](Index x, Index count) { store(dst + x, apply_gate(load(src + x, count)), count); });
    });
  });
}

}  // namespace srk::SRK_ISA

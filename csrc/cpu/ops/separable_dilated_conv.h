// LSKA's separable depthwise convolution as a standalone op. Channels are independent, so a task processes only
// group_size of them, and its ring buffers fit in the L2 cache.
#pragma once

#include "ops/common/separable_conv.h"

namespace srk::SRK_ISA {

inline void separable_dilated_conv(KernelContext& context) {
  const InputView in = read_input(context);
  const Shape shape = in.shape;
  const SeparableConvWeights weights = SeparableConvWeights::read(context);
  const OutputView out = read_output(context, shape);
  const Index halo = weights.halo(), group_size = 4, group_count = ceil_div(shape.channel_count, group_size);

  for_each_region(
      context, shape.batch_size * group_count, shape.rows(), shape.width, {0, halo}, [&](const Region& region) {
        const Index image_index = region.image_index / group_count;
        const Index first_channel = region.image_index % group_count * group_size;
        const Index channel_count = min(group_size, shape.channel_count - first_channel);
        const RegionContext region_context(shape, region.columns, halo, channel_count);
        const RingBuffer source(region_context, channel_count, region.rows.expand(halo), region_context.outer_columns,
                                0, weights.local_h.radius_x());
        SeparableConv separable_conv(region_context, weights.skip_channels(first_channel), channel_count, source, 0,
                                     region.rows);
        for_each_row_block(region.rows, halo, [&](Index y) {
          source.copy_from(in, image_index, first_channel, channel_count, y + halo);
          const RowBlock dst = region_context.get_row_block(out, {image_index, region.rows, region.columns}, y);
          const RowBlock next_dst =
              region_context.get_row_block(out, {image_index, region.rows, region.columns}, y + kBlockRows);
          const auto next_src =
              region_context.get_row_block(in, {image_index, source.rows, region.columns}, y + halo + kBlockRows);
          separable_conv.run_row_block(y, [&](Index channel) {
            const Index c = first_channel + channel;
            const auto store_output = [rows = dst.select_channel(c), width = region.columns.size()](
                                          Index r, Index x, Vec v) { store(rows[r] + x, v, width - x); };
            return with_prefetch(next_src.select_channel(c), with_prefetch(next_dst.select_channel(c), store_output));
          });
        });
      });
}

}  // namespace srk::SRK_ISA

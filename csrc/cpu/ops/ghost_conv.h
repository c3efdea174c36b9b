// The Ghost module as a standalone op.
#pragma once

#include "ops/common/ghost.h"

namespace srk::SRK_ISA {

inline void ghost_conv(KernelContext& context) {
  const InputView in = read_input(context);
  const Shape shape = in.shape;
  const Index out_channels = context.read_int("out_channels");
  const AnyLayoutInput source{in, context.read_int("channels_last_mask") % 2 != 0};
  const GhostWeights weights = GhostWeights::read(context, {}, out_channels, shape.channel_count);
  const OutputView out = read_output(context, {shape.batch_size, out_channels, shape.height, shape.width});

  for_each_region(context, shape.batch_size, shape.rows(), shape.width, {1, 0, kStreamingRegionWidth},
                  [&](const Region& region) {
                    const RegionContext region_context(shape, region.columns.expand(1), 1, out_channels);
                    Ghost ghost(region_context, weights, region.rows, region.columns);
                    const Row chunk = allocate_chunk(shape.channel_count);
                    for_each_row_block(region.rows, 1, [&](Index y) {
                      ghost.compute_primary(source, region.image_index, y + 1, chunk);
                      const RowBlock result = region_context.get_row_block(out, region, y);
                      ghost.compute_outputs(
                          y, [&](Index c) { return store_to_tensor(result.select_channel(c), region.columns.size()); });
                    });
                  });
}

}  // namespace srk::SRK_ISA

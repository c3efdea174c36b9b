// The gated feed-forward network as a standalone op, without a block's norm and residual.
#pragma once

#include "ops/common/ffn.h"

namespace srk::SRK_ISA {

inline void gated_ffn(KernelContext& context) {
  const InputView in = read_input(context);
  const Shape shape = in.shape;
  const Index hidden_channels = context.read_int("hidden_channels"), kernel_size = context.read_int("kernel_size");
  const AnyLayoutInput source{in, context.read_int("channels_last_mask") % 2 != 0};
  const FfnWeights weights = FfnWeights::read(context, {}, shape.channel_count, hidden_channels, kernel_size);
  const OutputView out = read_output(context, shape);
  const Index halo = weights.halo();

  for_each_region(context, shape.batch_size, shape.rows(), shape.width, {halo, 0}, [&](const Region& region) {
    const RegionContext region_context(shape, region.columns.expand(halo), halo, 2 * hidden_channels);
    Ffn ffn(region_context, weights, region.rows);
    const Row chunk = allocate_chunk(shape.channel_count);
    for_each_row_block(region.rows, halo, [&](Index y) {
      for_each_row(y + halo, ffn.input_rows(), [&](Index row) {
        for_each_chunk(region_context.inner_columns, [&](Index x, Index width) {
          source.load(region.image_index, row * shape.width + x, width, chunk);
          ffn.compute_input_projection(chunk, row, x, width);
        });
      });
      ffn.compute_output_projection(y, region.columns, [&](Index row) {
        return store_to_tensor(out.row(region.image_index, row, region.columns.begin), region.columns.size());
      });
    });
  });
}

}  // namespace srk::SRK_ISA

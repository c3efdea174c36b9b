// FECAN's tail, proj_out(t * lska(t)) with t = gelu(proj_in(x)), in one pass.
#pragma once

#include "ops/common/separable_conv.h"
#include "primitives/pointwise.h"

namespace srk::SRK_ISA {

inline void lskat(KernelContext& context) {
  const InputView in = read_input(context);
  const Shape shape = in.shape;
  const Index channel_count = shape.channel_count;
  const Linear proj_in = Linear::read(context, "proj_in", channel_count, channel_count);
  const SeparableConvWeights weights = SeparableConvWeights::read(context, "lska");
  const Linear mix = Linear::read(context, "lska.mix", channel_count, channel_count);
  const Linear proj_out = Linear::read(context, "proj_out", channel_count, channel_count);
  const OutputView out = read_output(context, shape);
  const Index halo = weights.halo();

  for_each_region(context, shape.batch_size, shape.rows(), shape.width, {0, halo}, [&](const Region& region) {
    const RegionContext region_context(shape, region.columns, halo, channel_count);
    const RingBuffer t(region_context, channel_count, region.rows.expand(halo), region_context.outer_columns, halo,
                       weights.local_h.radius_x());
    const RingBuffer separable_out(region_context, channel_count, region.rows, region_context.inner_columns);
    SeparableConv separable_conv(region_context, weights, channel_count, t, 0, region.rows);
    const Row chunk = allocate_chunk(channel_count);
    for_each_row_block(region.rows, halo, [&](Index y) {
      for_each_row(y + halo, t.rows, [&](Index row) {
        for_each_chunk(region_context.outer_columns, [&](Index x, Index width) {
          const BasicRow<const float> source = in.row(region.image_index, row, x);
          load_chunk(source, channel_count, width, chunk);
          pointwise_gemm(proj_in, chunk, width,
                         with_prefetch(source.shift(kChunkPixels), with_gelu(store_to(t.get_write_row(row, x)))));
        });
        t.zero_padding(row, {0, channel_count});
      });
      const RowBlock dst = separable_out.get_write_block(y);
      separable_conv.run_row_block(y, [&](Index c) { return store_to(dst.select_channel(c)); });
      for_each_row(y, region.rows, [&](Index row) {
        for_each_chunk(region_context.inner_columns, [&](Index x, Index width) {
          const Row t_row = t.get_read_row(row, x);
          pointwise_gemm(mix, separable_out.get_read_row(row, x), width,
                         [=](Index o, Index i, Vec v) { store(chunk[o] + i, v * load(t_row[o] + i)); });
          pointwise_gemm(proj_out, chunk, width, store_to_tensor(out.row(region.image_index, row, x), width));
        });
      });
    });
  });
}

}  // namespace srk::SRK_ISA

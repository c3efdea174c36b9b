// A dense convolution with zero padding that preserves the spatial size.
#pragma once

#include "ops/common/dense_conv.h"

namespace srk::SRK_ISA {

inline void conv2d(KernelContext& context) {
  const InputView in = read_input(context);
  const Shape shape = in.shape;
  const Index out_channels = context.read_int("out_channels");
  const Index kernel_size = context.read_int("kernel_size");
  const Index halo = kernel_size / 2;
  const Linear layer = Linear::read(context, "conv", out_channels, shape.channel_count * kernel_size * kernel_size);
  const OutputView out = read_output(context, {shape.batch_size, out_channels, shape.height, shape.width});

  for_each_region(context, shape.batch_size, shape.rows(), shape.width, {0, halo, kStreamingRegionWidth},
                  [&](const Region& region) {
                    const RegionContext region_context(shape, region.columns, halo, shape.channel_count);
                    const DenseConv dense(region_context, layer, kernel_size, region.rows, region.columns);
                    for_each_row_block(region.rows, halo, [&](Index y) {
                      dense.in.copy_from(in, region.image_index, 0, shape.channel_count, y + halo);
                      for_each_row(y, region.rows, [&](Index row) {
                        dense.compute_row(row, out.row(region.image_index, row, region.columns.begin));
                      });
                    });
                  });
}

}  // namespace srk::SRK_ISA

// Bicubic upsampling as a standalone op.
#pragma once

#include "ops/common/bicubic.h"

namespace srk::SRK_ISA {

inline void bicubic(KernelContext& context) {
  const InputView image = read_input(context);
  const Shape shape = image.shape;
  const Index scale = context.read_int("scale"), phase_count = shape.channel_count * scale * scale;
  const OutputView out =
      read_output(context, {shape.batch_size, shape.channel_count, shape.height * scale, shape.width * scale});

  for_each_region(context, shape.batch_size, shape.rows(), shape.width, {0, 0}, [&](const Region& region) {
    const Bicubic filter(image, scale, region);
    const Index stride = round_up(region.columns.size(), kLanes);
    const Row subpixels{allocate_scratch<float>(phase_count * stride), stride};
    for (Index y = region.rows.begin; y < region.rows.end; ++y) {
      std::memset(subpixels.data, 0, phase_count * stride * sizeof(float));
      filter.add_and_store_row(y, subpixels, out);
    }
  });
}

}  // namespace srk::SRK_ISA

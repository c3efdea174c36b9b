// Copies a channels-last tensor to NCHW, several times faster than PyTorch does.
#pragma once

#include "primitives/layouts.h"

namespace srk::SRK_ISA {

inline void copy_to_nchw(KernelContext& context) {
  constexpr Index kBlockSize = 256;  // pixels: few enough to stay in the cache, and enough for sequential writes
  const InputView in = read_input(context);
  const OutputView out = read_output(context, in.shape);
  const Index channel_count = in.shape.channel_count, pixel_count = in.channel_stride;

  context.parallel_partition(
      in.shape.batch_size, ceil_div(pixel_count, kBlockSize),
      [&](Index image_index, Index begin_block, Index end_block) {
        for (Index begin = begin_block * kBlockSize; begin < min(end_block * kBlockSize, pixel_count);
             begin += kBlockSize) {
          copy_pixels_to_planes({in.data + (image_index * pixel_count + begin) * channel_count, channel_count},
                                channel_count, min(kBlockSize, pixel_count - begin), out.row(image_index, 0, begin));
        }
      });
}

}  // namespace srk::SRK_ISA

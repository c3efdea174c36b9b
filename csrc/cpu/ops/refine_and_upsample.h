// The long skip, two Winograd convolutions and the pixel shuffle.
#pragma once

#include "primitives/winograd.h"

namespace srk::SRK_ISA {

// In an NHWC pixel, the `scale` values for one output row of one channel are already contiguous.
inline void shuffle_pixels(const NhwcBuffer& src, const Region& region, Index scale, const OutputView& out) {
  for (Index y = region.rows.begin; y < region.rows.end; ++y) {
    for (Index i = 0; i < out.shape.channel_count * scale; ++i) {
      const float* const pixels = src.get_pixel(region.image_index, y, region.columns.begin) + i * scale;
      float* const dst = out.row(region.image_index, y * scale + i % scale, region.columns.begin * scale)[i / scale];
      const auto copy = [&, stride = src.stride, width = region.columns.size()](auto count) {
        for (Index x = 0; x < width; ++x) std::memcpy(dst + x * count, pixels + x * stride, count * sizeof(float));
      };
      scale <= 4 ? dispatch_constant<4>(scale, copy) : copy(scale);
    }
  }
}

inline void refine_and_upsample(KernelContext& context) {
  const InputView in = read_input(context);
  const Shape shape = in.shape;
  const Index image_channels = context.read_int("image_channels");
  const Index scale = context.read_int("scale");
  const Index channel_count = shape.channel_count;
  const bool skips_refine = context.read_int("skips_refine");
  const InputView skip{context.read_input_pointer("features.skip"), shape};
  const Linear refine_layer = Linear::read(context, "refine", channel_count, 9 * channel_count);
  const Linear upsample_layer = Linear::read(context, "upsample", image_channels * scale * scale, 9 * channel_count);
  const OutputView out =
      read_output(context, {shape.batch_size, image_channels, shape.height * scale, shape.width * scale});

  const TileGrid tiles(context, shape);
  const NhwcBuffer x(tiles, channel_count);
  const Winograd refine(context, tiles, refine_layer, x, 0, 1);
  const Winograd upsample(context, tiles, upsample_layer, refine.out, 0, 1);
  tiles.for_each_band(2, [&](Range band) {
    for_each_streaming_region(tiles, band, [&](const Region& region) {
      x.pack<false>(in, region);
      if (!skips_refine) x.pack<true>(skip, region);
    });
    refine.run(band.shift(-1), [&](const Region& region) {
      if (skips_refine) refine.out.pack<true>(skip, region);
    });
    upsample.run(band.shift(-2), [&](const Region& region) { shuffle_pixels(upsample.out, region, scale, out); });
  });
}

}  // namespace srk::SRK_ISA

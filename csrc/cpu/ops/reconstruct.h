// pixel_shuffle(upsample(deep + head(image))) + bicubic(image), in one pass of two Winograd convolutions.
#pragma once

#include "ops/common/bicubic.h"
#include "primitives/winograd.h"

namespace srk::SRK_ISA {

inline void write_output_image(const NhwcBuffer& src, const InputView& image, const Region& region, Index scale,
                               const OutputView& out) {
  const Bicubic bicubic(image, scale, region);
  const Index width = region.columns.size(), stride = round_up(width, kLanes);
  const Row subpixels{allocate_scratch<float>(src.channel_count * stride), stride};
  for (Index y = region.rows.begin; y < region.rows.end; ++y) {
    copy_pixels_to_planes({src.get_pixel(region.image_index, y, region.columns.begin), src.stride}, src.channel_count,
                          width, subpixels, true);
    bicubic.add_and_store_row(y, subpixels, out);
  }
}

inline void reconstruct(KernelContext& context) {
  const InputView deep = read_input(context);
  const Shape shape = deep.shape;
  const Index image_channels = context.read_int("image_channels"), scale = context.read_int("scale");
  const InputView image{context.read_input_pointer("image"),
                        {shape.batch_size, image_channels, shape.height, shape.width}};
  const Linear head = Linear::read(context, "head", shape.channel_count, image_channels * 9);
  const Linear upsample = Linear::read(context, "upsample", image_channels * scale * scale, shape.channel_count * 9);
  const OutputView out =
      read_output(context, {shape.batch_size, image_channels, shape.height * scale, shape.width * scale});

  const TileGrid tiles(context, shape);
  const NhwcBuffer x(tiles, image_channels);
  const Winograd head_conv(context, tiles, head, x, 0, 1), upsample_conv(context, tiles, upsample, head_conv.out, 0, 1);
  tiles.for_each_band(2, [&](Range band) {
    for_each_streaming_region(tiles, band, [&](const Region& region) { x.pack<false>(image, region); });
    head_conv.run(band.shift(-1), [&](const Region& region) { head_conv.out.pack<true>(deep, region); });
    upsample_conv.run(band.shift(-2),
                      [&](const Region& region) { write_output_image(upsample_conv.out, image, region, scale, out); });
  });
}

}  // namespace srk::SRK_ISA

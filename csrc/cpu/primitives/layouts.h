// Copies from NHWC or NCHW data to rows of one channel.
#pragma once

#include "primitives/regions.h"

namespace srk::SRK_ISA {

// Calls body(column, vector) on each column of a block of up to kLanes x kLanes. Lanes from row_count on are zero.
template <class Body>
SRK_INLINE void for_each_column(BasicRow<const float> block, Index row_count, Index column_count, const Body& body) {
  Vec square[kLanes];
  SRK_UNROLL
  for (int i = 0; i < kLanes; ++i) square[i] = i < row_count ? load(block[i], column_count) : Vec{};
  transpose(square);
  SRK_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i < column_count) body(i, square[i]);
  }
}

// With `pads_with_zeros`, the remainder of each plane's last vector is written as zeros.
SRK_NOINLINE inline void copy_pixels_to_planes(BasicRow<const float> pixels, Index channel_count, Index width,
                                               Row planes, bool pads_with_zeros = false) {
  for_each_vector(channel_count, [&](Index c, Index lane_count) SRK_ALWAYS_INLINE {
    for_each_vector(width, [&](Index x, Index count) SRK_ALWAYS_INLINE {
      for_each_column({pixels[x] + c, pixels.stride}, count, lane_count, [&](int i, Vec v) SRK_ALWAYS_INLINE {
        store(planes[c + i] + x, v, pads_with_zeros ? kLanes : count);
      });
    });
  });
}

inline void load_chunk(BasicRow<const float> src, Index channel_count, Index width, Row chunk) {
  for (Index c = 0; c < channel_count; ++c) copy_row_padded(src[c], width, chunk[c]);
}

// An input tensor that is either NCHW or channels-last.
struct AnyLayoutInput {
  InputView tensor;
  bool is_channels_last;

  // Copies `width` pixels from the flat index `first_pixel` to `planes`, padded to whole vectors.
  void load(Index image_index, Index first_pixel, Index width, Row planes) const {
    const Index channel_count = tensor.shape.channel_count;
    if (!is_channels_last) return load_chunk(tensor.row(image_index, 0, first_pixel), channel_count, width, planes);
    copy_pixels_to_planes(
        {tensor.data + (image_index * tensor.channel_stride + first_pixel) * channel_count, channel_count},
        channel_count, width, planes, true);
  }

  // Returns rows such that rows[c] + x, for c < channel_count and x < width, covers every address that `load` reads.
  BasicRow<const float> get_prefetch_rows(Index image_index, Index first_pixel, Index width) const {
    if (!is_channels_last) return tensor.row(image_index, 0, first_pixel);
    return {tensor.data + (image_index * tensor.channel_stride + first_pixel) * tensor.shape.channel_count, width};
  }
};

}  // namespace srk::SRK_ISA

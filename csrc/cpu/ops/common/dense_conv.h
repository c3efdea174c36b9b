// A dense k x k convolution, as the GEMM of primitives/pointwise.h over a table of pointers to each tap's row.
#pragma once

#include "primitives/pointwise.h"
#include "primitives/ring_buffer.h"

namespace srk::SRK_ISA {

class DenseConv {
 public:
  DenseConv(const RegionContext& region_context, const Linear& layer, Index kernel_size, Range rows, Range columns)
      : in(region_context, layer.input_count / (kernel_size * kernel_size), rows.expand(kernel_size / 2),
           columns.expand(kernel_size / 2) & region_context.outer_columns, kernel_size - 1, kernel_size / 2),
        layer_(layer),
        kernel_size_(kernel_size),
        columns_(columns),
        taps_(allocate_scratch<const float*>(layer.input_count)) {}

  // The caller fills this ring buffer, kernel_size / 2 rows ahead of compute_row.
  const RingBuffer in;

  // Whole vectors are stored directly from the registers to `out`.
  void compute_row(Index y, Row out) const {
    const Index tap_count = kernel_size_ * kernel_size_;
    for (Index tap = 0; tap < tap_count; ++tap) {
      const Row src = in.get_read_row(y + tap / kernel_size_ - kernel_size_ / 2,
                                      columns_.begin + tap % kernel_size_ - kernel_size_ / 2);
      for (Index c = 0, i = tap; i < layer_.input_count; ++c, i += tap_count) taps_[i] = src[c];
    }
    const Index width = columns_.size(), aligned_width = width / kLanes * kLanes;
    const RowTable taps{taps_, 0};
    for_each_register_tile(layer_, taps, aligned_width,
                           [&](Index first_output, Index count, Index x, auto, const auto& compute) {
                             for (Index o = first_output; o < first_output + count; ++o) {
                               __builtin_prefetch(out[o] + x + kChunkPixels, 1, 2);
                             }
                             compute(out.skip_channels(first_output).shift(x));
                           });
    pointwise_gemm(layer_, taps.shift(aligned_width), width - aligned_width,
                   store_to_tensor(out.shift(aligned_width), width - aligned_width));
  }

 private:
  const Linear layer_;
  const Index kernel_size_;
  const Range columns_;
  const float** const taps_;
};

}  // namespace srk::SRK_ISA

// The Ghost module, with a ring buffer between its 1x1 and its depthwise 3x3.
#pragma once

#include "primitives/depthwise.h"
#include "primitives/pointwise.h"

namespace srk::SRK_ISA {

struct GhostWeights {
  Linear primary;
  Depthwise cheap;

  static GhostWeights read(KernelContext& context, const Name& prefix, Index output_count, Index input_count) {
    return {Linear::read(context, prefix / "primary", output_count / 2, input_count),
            Depthwise::read(context, prefix / "cheap", 3, 3)};
  }
};

class Ghost {
 public:
  Ghost(const RegionContext& region_context, const GhostWeights& weights, Range rows, Range columns)
      : weights_(weights),
        columns_(columns),
        primary_(region_context, weights.primary.output_count, rows.expand(1), region_context.inner_columns, 2, 1),
        cheap_(weights.cheap, primary_, 0, rows & region_context.image_rows, columns) {}

  // Computes the 1x1 on the row block at y, one row ahead of compute_outputs. `in` is staged through `chunk`.
  void compute_primary(const AnyLayoutInput& in, Index image_index, Index y, Row chunk) const {
    for_each_row(y, primary_.rows, [&](Index row) {
      for_each_chunk(primary_.columns, [&](Index x, Index width) {
        const Index first_pixel = row * in.tensor.shape.width + x;
        const BasicRow<const float> next = in.get_prefetch_rows(image_index, first_pixel + width, width);
        in.load(image_index, first_pixel, width, chunk);
        pointwise_gemm(weights_.primary, chunk, width,
                       with_prefetch(next, with_prefetch(next.skip_channels(weights_.primary.output_count),
                                                         store_to(primary_.get_write_row(row, x)))));
      });
      primary_.zero_padding(row, {0, weights_.primary.output_count});
    });
  }

  // The same with the input in a ring buffer, starting at `first_channel`.
  void compute_primary(const RingBuffer& in, Index first_channel, Index y) const {
    const Range columns = primary_.columns;
    for_each_row(y, primary_.rows, [&](Index row) {
      pointwise_gemm(weights_.primary, in.get_read_row(row, columns.begin).skip_channels(first_channel), columns.size(),
                     store_to(primary_.get_write_row(row, columns.begin)));
      primary_.zero_padding(row, {0, weights_.primary.output_count});
    });
  }

  // Passes each output channel of the row block at y to the epilogue create_epilogue(channel).
  template <class CreateEpilogue>
  void compute_outputs(Index y, const CreateEpilogue& create_epilogue) {
    if (!cheap_.bind_rows(y)) return;
    const RowBlock primary = RowBlock::generate([&](int r) { return primary_.get_read_row(y + r, columns_.begin); });
    for (Index c = 0; c < weights_.primary.output_count; ++c) {
      cheap_.run(c, create_epilogue(weights_.primary.output_count + c));
      const auto primary_epilogue = create_epilogue(c);
      for (int r = 0; r < kBlockRows; ++r) {
        const float* const src = primary[r][c];
        for (Index x = 0, width = columns_.size(); x < width; x += kLanes) primary_epilogue(r, x, load(src + x));
      }
    }
  }

 private:
  const GhostWeights weights_;
  const Range columns_;
  const RingBuffer primary_;
  DepthwisePass cheap_;
};

}  // namespace srk::SRK_ISA

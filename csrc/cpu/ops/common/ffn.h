// The gated feed-forward network, as two stages. The ring buffer between them holds the rows that the gate reads.
#pragma once

#include "primitives/depthwise.h"
#include "primitives/pointwise.h"

namespace srk::SRK_ISA {

struct FfnWeights {
  Linear proj_in;
  Depthwise gate;
  Linear proj_out;

  static FfnWeights read(KernelContext& context, const Name& prefix, Index channel_count, Index hidden_channels,
                         Index kernel_size) {
    return {Linear::read(context, prefix / "proj_in", 2 * hidden_channels, channel_count),
            Depthwise::read(context, prefix / "gate", kernel_size, kernel_size),
            Linear::read(context, prefix / "proj_out", channel_count, hidden_channels)};
  }
  Index hidden_channels() const { return proj_out.input_count; }
  Index halo() const { return gate.radius_y(); }
};

class Ffn {
 public:
  Ffn(const RegionContext& region_context, const FfnWeights& weights, Range rows)
      : weights_(weights),
        uv_(region_context, 2 * weights.hidden_channels(), rows.expand(weights.halo()), region_context.inner_columns,
            2 * weights.halo(), weights.halo()),
        rows_(rows & region_context.image_rows),
        gate_(weights.gate, uv_, weights.hidden_channels(), rows_, region_context.inner_columns) {}

  // The rows for which compute_input_projection must be called.
  Range input_rows() const { return uv_.rows; }

  // u, v = gelu(proj_in(chunk)), for the chunk at (y, x).
  void compute_input_projection(Row chunk, Index y, Index x, Index width) const {
    pointwise_gemm(weights_.proj_in, chunk, width, with_gelu(store_to(uv_.get_write_row(y, x))));
    if (x + width == uv_.columns.end) uv_.zero_padding(y, {weights_.hidden_channels(), 2 * weights_.hidden_channels()});
  }

  // Computes proj_out(u * gate(v)) on `columns` of the row block at y, with the epilogue create_epilogue(row).
  template <class CreateEpilogue>
  void compute_output_projection(Index y, Range columns, const CreateEpilogue& create_epilogue) {
    if (!gate_.bind_rows(y)) return;
    const RowBlock u = uv_.get_write_block(y);
    for (Index c = 0; c < weights_.hidden_channels(); ++c) gate_.run(c, multiply_to(u.select_channel(c)));
    for_each_row(y, rows_, [&](Index row) {
      pointwise_gemm(weights_.proj_out, uv_.get_read_row(row, columns.begin), columns.size(), create_epilogue(row));
    });
  }

 private:
  const FfnWeights& weights_;
  const RingBuffer uv_;
  const Range rows_;
  DepthwisePass gate_;
};

}  // namespace srk::SRK_ISA

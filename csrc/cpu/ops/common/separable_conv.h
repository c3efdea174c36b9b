// LSKA's four depthwise passes: 1 x k, k x 1, then 1 x K and K x 1 with dilation.
//
// All four run on one channel before the next, so the intermediate rows stay in the L1 cache. Each pass writes its own
// ring buffer, which zero-pads its biased output as the reference does.
#pragma once

#include "primitives/depthwise.h"

namespace srk::SRK_ISA {

struct SeparableConvWeights {
  Depthwise local_h, local_v, dilated_h, dilated_v;

  static SeparableConvWeights read(KernelContext& context, const Name& prefix = {}, const Name& option_prefix = {}) {
    const Index kernel_size = context.read_int(option_prefix / "kernel_size");
    const Index dilated_kernel_size = context.read_int(option_prefix / "dilated_kernel_size");
    const Index dilation = context.read_int(option_prefix / "dilation");
    return {Depthwise::read(context, prefix / "local_h", 1, kernel_size),
            Depthwise::read(context, prefix / "local_v", kernel_size, 1),
            Depthwise::read(context, prefix / "dilated_h", 1, dilated_kernel_size, dilation),
            Depthwise::read(context, prefix / "dilated_v", dilated_kernel_size, 1, dilation)};
  }
  SeparableConvWeights skip_channels(Index c) const {
    return {local_h.skip_channels(c), local_v.skip_channels(c), dilated_h.skip_channels(c), dilated_v.skip_channels(c)};
  }
  Index halo() const { return local_v.radius_y() + dilated_v.radius_y(); }
};

class SeparableConv {
 public:
  // Computes `rows` on the region's inner_columns. `in` covers its outer_columns, starting at `first_channel`.
  SeparableConv(const RegionContext& region_context, const SeparableConvWeights& weights, Index channel_count,
                const RingBuffer& in, Index first_channel, Range rows)
      : channel_count_(channel_count),
        halo_(weights.halo()),
        lookahead_(weights.dilated_v.radius_y()),
        wide_columns_(region_context.inner_columns.expand(round_up(weights.dilated_h.radius_x(), kLanes)) &
                      region_context.outer_columns),
        local_h_out_(region_context, channel_count, rows.expand(halo_), wide_columns_, 2 * weights.local_v.radius_y()),
        local_v_out_(region_context, RingBuffer::kSharedChannels, rows.expand(lookahead_), wide_columns_, 0,
                     weights.dilated_h.radius_x()),
        dilated_h_out_(region_context, channel_count, rows.expand(lookahead_), region_context.inner_columns,
                       2 * lookahead_),
        local_h_(weights.local_h, in, first_channel, local_h_out_),
        local_v_(weights.local_v, local_h_out_, 0, local_v_out_),
        dilated_h_(weights.dilated_h, local_v_out_, 0, dilated_h_out_),
        dilated_v_(weights.dilated_v, dilated_h_out_, 0, rows, region_context.inner_columns) {}

  // Computes the row block at y, and passes each channel to the epilogue create_epilogue(channel). `in` must hold the
  // row block at y + halo.
  template <class CreateEpilogue>
  void run_row_block(Index y, const CreateEpilogue& create_epilogue) {
    const bool runs_first_pass = local_h_.bind_rows(y + halo_);
    const bool runs_middle_passes = local_v_.bind_rows(y + lookahead_) && dilated_h_.bind_rows(y + lookahead_);
    const bool runs_last_pass = dilated_v_.bind_rows(y);
    const RowBlock local_h_rows = local_h_out_.get_write_block(y + halo_);
    const RowBlock dilated_h_rows = dilated_h_out_.get_write_block(y + lookahead_);
    const auto local_v_rows = local_v_out_.get_write_block(y + lookahead_).select_channel(0);
    for (Index channel = 0; channel < channel_count_; ++channel) {
      if (runs_first_pass) local_h_.run(channel, store_to(local_h_rows.select_channel(channel)));
      if (runs_middle_passes) {
        local_v_.run(channel, store_to(local_v_rows));
        for (float* row : local_v_rows.rows) local_v_out_.zero_padding(row);
        dilated_h_.run(channel, store_to(dilated_h_rows.select_channel(channel)));
      }
      if (runs_last_pass) dilated_v_.run(channel, create_epilogue(channel));
    }
  }

 private:
  const Index channel_count_, halo_, lookahead_;
  const Range wide_columns_;
  const RingBuffer local_h_out_, local_v_out_, dilated_h_out_;
  DepthwisePass local_h_, local_v_, dilated_h_, dilated_v_;
};

}  // namespace srk::SRK_ISA

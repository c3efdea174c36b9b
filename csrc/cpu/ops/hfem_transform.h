// The second pass of a FECAN block: given the statistics, the whole block from its input to its output.
//
// For the row block at y, the stages process these rows:
//   y + halo   ESA: norm, 1x1, attention, shuffle, 1x1, GELU
//   y + 1      the norm again, for RCC; recomputing it is cheaper than buffering it for `halo` rows
//   y          MLSKA's separable convolutions and gates, and RCC; its 1x1s and residuals; SGFF's norm, 1x1 and GELU
//   y - 1      SGFF's gate, 1x1 and residual
//   y - 2      FCB and the block's residual
// Names follow the equations in sr_kernels/ops/hfem.
#pragma once

#include <new>

#include "ops/common/esa.h"

namespace srk::SRK_ISA {

// Z = mix(separable_conv(X)) * gate(X), on one branch's channels.
class Branch {
 public:
  Branch(const RegionContext& region_context, const BranchWeights& weights, const RingBuffer& x, Index first_channel,
         const RingBuffer& separable_out, const RingBuffer& z)
      : weights_(weights),
        first_channel_(first_channel),
        separable_out_(separable_out),
        z_(z),
        separable_conv_(region_context, weights.separable_conv, weights.mix.input_count, x, first_channel, z.rows),
        gate_(weights.gate, x, first_channel, z) {}

  void run_row_block(Index y) {
    const RowBlock separable_out = separable_out_.get_write_block(y), z = z_.get_write_block(y);
    separable_conv_.run_row_block(y, [&](Index c) { return store_to(separable_out.select_channel(c)); });
    if (!gate_.bind_rows(y)) return;
    for (Index c = 0; c < weights_.mix.output_count; ++c) gate_.run(c, store_to(z.select_channel(first_channel_ + c)));
    for_each_row(y, z_.rows, [&](Index row) {
      pointwise_gemm(weights_.mix, separable_out[row - y], z_.columns.size(),
                     multiply_to(z[row - y].skip_channels(first_channel_)));
    });
  }

 private:
  const BranchWeights& weights_;
  const Index first_channel_;
  const RingBuffer &separable_out_, &z_;
  SeparableConv separable_conv_;
  DepthwisePass gate_;
};

class Hfem {
 public:
  // SGFF's gate and FCB each need a margin of one pixel. RCC computes the same columns as they do, so it needs a third.
  static constexpr Index kMargin = 2, kColumnMargin = 3;

  // If `esa` is set, it computes X and Y on demand. Otherwise they are read from `materialized_xy`.
  Hfem(const HfemWeights& weights, const Esa* esa, const RingBuffer* materialized_xy, const InputView& in,
       const Region& region)
      : weights_(weights),
        esa_(esa),
        in_(in),
        region_(region),
        region_context_(in.shape, region.columns.expand(kColumnMargin), weights.halo, 2 * weights.channel_count),
        rows_(region.rows.expand(kMargin) & in.shape.rows()),
        n_(region_context_, weights.channel_count, rows_.expand(1), region_context_.inner_columns, 2, 1),
        xy_(esa ? RingBuffer(region_context_, 2 * weights.channel_count, rows_.expand(weights.halo),
                             region_context_.outer_columns, weights.halo + weights.gate_radius, weights.gate_radius)
                : *materialized_xy),
        separable_out_(region_context_, weights.channels_per_branch, rows_, region_context_.inner_columns),
        z_(region_context_, weights.channel_count, rows_, region_context_.inner_columns),
        // x0 becomes x1 and then x2 in place.
        residual_(region_context_, weights.channel_count, rows_.expand(1), region_context_.inner_columns, 4, 1),
        rcc_(weights.rcc, n_, 0, rows_, region_context_.inner_columns),
        fcb_(weights.fcb, residual_, 0, region.rows, region.columns),
        ffn_(region_context_, weights.sgff, region.rows.expand(1)),
        branches_(allocate_scratch<Branch>(weights.branch_count)),
        chunk_(allocate_chunk(weights.channel_count)) {
    for (Index j = 0; j < weights.branch_count; ++j) {
      new (branches_ + j)
          Branch(region_context_, weights.branches[j], xy_, j * weights.channels_per_branch, separable_out_, z_);
    }
  }

  void run(const OutputView& out) {
    for_each_row_block({rows_.begin, region_.rows.end + kMargin}, weights_.halo, [&](Index y) {
      if (esa_) for_each_row(y + weights_.halo, xy_.rows, [&](Index row) { run_esa(row); });
      for (Index j = 0; j < weights_.branch_count; ++j) branches_[j].run_row_block(y);
      run_rcc(y);
      for_each_row(y, rows_, [&](Index row) { run_merge(row, out); });
      run_ffn_output(y - 1);
      run_fcb(y - 2, out);
    });
  }

 private:
  void run_esa(Index y) const {
    // Halo rows need no Y, and need X only for the branches whose halo covers row y.
    Range x_channels{weights_.channel_count, 0};
    for (Index j = 0; j < weights_.branch_count; ++j) {
      if (!rows_.expand(weights_.branches[j].separable_conv.halo()).contains(y)) continue;
      x_channels = {min(x_channels.begin, j * weights_.channels_per_branch), (j + 1) * weights_.channels_per_branch};
    }
    if (x_channels.empty()) return;
    esa_->run(y, {region_context_.outer_columns.begin, region_context_.inner_columns.begin}, x_channels, xy_);
    esa_->run(y, region_context_.inner_columns, rows_.contains(y) ? Range{0, 2 * weights_.channel_count} : x_channels,
              xy_);
    esa_->run(y, {region_context_.inner_columns.end, region_context_.outer_columns.end}, x_channels, xy_);
    xy_.zero_padding(y, x_channels);
  }

  // Initializes the residual to x0 + rcc(n).
  void run_rcc(Index y) {
    residual_.copy_from(in_, region_.image_index, 0, weights_.channel_count, y + 1);
    for_each_row(y + 1, n_.rows, [&](Index row) {
      const Index x = region_context_.inner_columns.begin;
      weights_.norm1.apply(residual_.get_read_row(row, x), region_context_.inner_columns.size(),
                           n_.get_write_row(row, x));
      n_.zero_padding(row, {0, weights_.channel_count});
    });
    if (!rcc_.bind_rows(y)) return;
    const RowBlock residual = residual_.get_write_block(y);
    for (Index c = 0; c < weights_.channel_count; ++c) rcc_.run(c, add_to(residual.select_channel(c)));
  }

  // Computes x1 = proj_out(gelu(mix(Z)) * Y) + rcc(n) + x0, and SGFF's input projection while x1 is in the cache.
  void run_merge(Index y, const OutputView& out) const {
    for_each_chunk(region_context_.inner_columns, [&](Index x, Index width) {
      const Row gate = xy_.get_read_row(y, x).skip_channels(weights_.channel_count);
      const Row residual = residual_.get_write_row(y, x);
      const Row chunk = chunk_;
      const auto multiply_by_gate = [chunk, gate](Index o, Index i, Vec v) {
        store(chunk[o] + i, v * load(gate[o] + i));
      };
      const Index next_output_row = max(region_.rows.begin, min(y - 2, region_.rows.end - 1));
      pointwise_gemm(weights_.mix, z_.get_read_row(y, x), width,
                     with_prefetch(out.row(region_.image_index, next_output_row, x), with_gelu(multiply_by_gate)));
      pointwise_gemm(weights_.mlska_out, chunk, width, add_to(residual));
      weights_.norm2.apply(residual, width, chunk);
      ffn_.compute_input_projection(chunk, y, x, width);
    });
  }

  void run_ffn_output(Index y) {
    ffn_.compute_output_projection(y, region_context_.inner_columns, [&](Index row) {
      return add_to(residual_.get_write_row(row, region_context_.inner_columns.begin));
    });
    for_each_row(y, region_.rows.expand(1) & rows_,
                 [&](Index row) { residual_.zero_padding(row, {0, weights_.channel_count}); });
  }

  void run_fcb(Index y, const OutputView& out) {
    if (!fcb_.bind_rows(y)) return;
    const auto x0 = region_context_.get_row_block(in_, region_, y);
    const RowBlock result = region_context_.get_row_block(out, region_, y);
    const Index width = region_.columns.size();
    for (Index c = 0; c < weights_.channel_count; ++c) {
      fcb_.run(c, store_with_residual(x0.select_channel(c), result.select_channel(c), width));
    }
  }

  const HfemWeights& weights_;
  const Esa* const esa_;
  const InputView in_;
  const Region region_;
  const RegionContext region_context_;
  const Range rows_;
  const RingBuffer n_, xy_, separable_out_, z_, residual_;
  DepthwisePass rcc_, fcb_;
  Ffn ffn_;
  Branch* const branches_;
  const Row chunk_;
};

inline void transform_rows(const KernelContext& context, const HfemWeights& weights, const InputView& in,
                           const float* statistics, Index image_height, Range rows, const OutputView& out) {
  for_each_region(context, in.shape.batch_size, rows, in.shape.width, {Hfem::kColumnMargin, weights.halo},
                  [&](const Region& region) {
                    const Esa esa(weights, in, region.image_index, statistics, image_height);
                    Hfem(weights, &esa, nullptr, in, region).run(out);
                  });
}

inline void hfem_transform(KernelContext& context) {
  const InputView in = read_input(context);
  const Shape shape = in.shape;
  const Index group_count = context.read_int("groups");
  const Index image_height = context.read_int("image_height");
  const Index halo_top = context.read_int("halo_top");
  const Index halo_bottom = context.read_int("halo_bottom");
  const float* statistics = context.read_input_pointer("statistics");
  const HfemWeights weights(context, shape.channel_count, group_count);
  const Range rows{halo_top, shape.height - halo_bottom};
  OutputView out = read_output(context, {shape.batch_size, shape.channel_count, rows.size(), shape.width});
  out.first_row = halo_top;
  transform_rows(context, weights, in, statistics, image_height, rows, out);
}

}  // namespace srk::SRK_ISA

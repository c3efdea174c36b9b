// A block of IMDN or EIMDN. The four stages write their distilled channels directly to the output. Attention, the 1x1
// and the residual then update it in place, so the block needs no full-size intermediate tensor.
#pragma once

#include "generated_constants.h"
#include "ops/common/ghost.h"
#include "ops/common/pooled_attention.h"
#include "primitives/winograd.h"

namespace srk::SRK_ISA {

constexpr int kStageCount = 4;

inline void run_distillation_stages(const KernelContext& context, const Linear (&weights)[kStageCount],
                                    const InputView& in, const OutputView& out) {
  const Index distilled_channels = in.shape.channel_count / kStageCount;
  const TileGrid tiles(context, in.shape);
  const NhwcBuffer x(tiles, in.shape.channel_count);
  const Winograd stages[kStageCount] = {
      {context, tiles, weights[0], x, 0, kLeakyReluNegativeSlope},
      {context, tiles, weights[1], stages[0].out, distilled_channels, kLeakyReluNegativeSlope},
      {context, tiles, weights[2], stages[1].out, distilled_channels, kLeakyReluNegativeSlope},
      {context, tiles, weights[3], stages[2].out, distilled_channels, 1}};
  tiles.for_each_band(kStageCount, [&](Range band) {
    for_each_streaming_region(tiles, band, [&](const Region& region) { x.pack<false>(in, region); });
    for (int k = 0; k < kStageCount; ++k) {
      stages[k].run(band.shift(-1 - k), [&](const Region& region) {
        stages[k].out.unpack(region, distilled_channels, out.skip_channels(k * distilled_channels));
      });
    }
  });
}

// Stage k runs 3 - k rows ahead of the last.
inline void run_distillation_stages(const KernelContext& context, const GhostWeights (&weights)[kStageCount],
                                    const InputView& in, const OutputView& out) {
  const Shape shape = in.shape;
  const Index distilled_channels = shape.channel_count / kStageCount;
  for_each_region(context, shape.batch_size, shape.rows(), shape.width, {kStageCount, 0}, [&](const Region& region) {
    const RegionContext region_context(shape, region.columns.expand(kStageCount), 1, shape.channel_count);
    const auto create_stage = [&](int k) {
      return Ghost(region_context, weights[k], region.rows.expand(kStageCount - 1 - k), region_context.inner_columns);
    };
    Ghost stages[kStageCount] = {create_stage(0), create_stage(1), create_stage(2), create_stage(3)};
    const RingBuffer results(region_context, shape.channel_count, region.rows.expand(kStageCount - 1),
                             region_context.inner_columns);
    const Row chunk = allocate_chunk(shape.channel_count);
    for_each_row_block(region.rows, kStageCount, [&](Index last_stage_row) {
      stages[0].compute_primary(AnyLayoutInput{in, false}, region.image_index, last_stage_row + kStageCount, chunk);
      for (int k = 0; k < kStageCount; ++k) {
        const Index y = last_stage_row + kStageCount - 1 - k;
        const RowBlock result = results.get_write_block(y);
        const float negative_slope = k + 1 < kStageCount ? kLeakyReluNegativeSlope : 1;
        stages[k].compute_outputs(
            y, [&](Index c) { return with_leaky_relu(negative_slope, store_to(result.select_channel(c))); });
        results.copy_to(out.skip_channels(k * distilled_channels), region, distilled_channels, y);
        if (k + 1 < kStageCount) stages[k + 1].compute_primary(results, distilled_channels, y);
      }
    });
  });
}

// out = proj_out(attention(out)) + in
inline void apply_attention(const KernelContext& context, const PooledAttentionWeights& weights, const Linear& proj_out,
                            const InputView& in, const OutputView& out) {
  const Shape shape = in.shape;
  const PooledAttention attention(context, weights, InputView{out.data, shape});
  context.parallel_partition(shape.batch_size, shape.height, [&](Index image_index, Index begin, Index end) {
    const Row chunk = allocate_chunk(shape.channel_count);
    for (Index y = begin; y < end; ++y) {
      for_each_chunk(shape.columns(), [&](Index x, Index width) {
        const BasicRow<const float> residual = in.row(image_index, y, x);
        const Row result = out.row(image_index, y, x);
        for (Index c = 0; c < shape.channel_count; ++c) {
          attention.apply(result[c], image_index, c, y, x, width,
                          [dst = chunk[c]](Index i, Vec v, Index) { store(dst + i, v); });
        }
        pointwise_gemm(proj_out, chunk, width,
                       with_prefetch(residual.shift(width),
                                     with_prefetch(result.shift(width), store_with_residual(residual, result, width))));
      });
    }
  });
}

template <class ReadStage>
void run_imdb(KernelContext& context, const InputView& in, const ReadStage& read_stage) {
  const Index channel_count = in.shape.channel_count;
  const Index distilled_channels = channel_count / kStageCount;
  const Index remaining_channels = channel_count - distilled_channels;
  const bool is_coordinate = context.read_int("is_coordinate");
  const decltype(read_stage({}, 0, 0)) stages[kStageCount] = {
      read_stage("stages.0", channel_count, channel_count), read_stage("stages.1", channel_count, remaining_channels),
      read_stage("stages.2", channel_count, remaining_channels),
      read_stage("stages.3", distilled_channels, remaining_channels)};
  const PooledAttentionWeights attention = PooledAttentionWeights::read(
      context, "attention", is_coordinate, channel_count, context.read_int("hidden_channels"));
  const Linear proj_out = Linear::read(context, "proj_out", channel_count, channel_count);
  const OutputView out = read_output(context, in.shape);
  run_distillation_stages(context, stages, in, out);
  apply_attention(context, attention, proj_out, in, out);
}

inline void imdb(KernelContext& context) {
  const InputView in = read_input(context);
  if (const bool is_ghost = context.read_int("is_ghost"); is_ghost) {
    run_imdb(context, in, [&](const Name& prefix, Index output_count, Index input_count) {
      return GhostWeights::read(context, prefix, output_count, input_count);
    });
  } else {
    run_imdb(context, in, [&](const Name& prefix, Index output_count, Index input_count) {
      return Linear::read(context, prefix, output_count, 9 * input_count);
    });
  }
}

}  // namespace srk::SRK_ISA

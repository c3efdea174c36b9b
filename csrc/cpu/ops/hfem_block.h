// A FECAN block on whole images: hfem_statistics followed by hfem_transform.
#pragma once

#include "ops/hfem_statistics.h"
#include "ops/hfem_transform.h"

namespace srk::SRK_ISA {

// Returns true if recomputing halos would be a large fraction of each thread's work. ESA's full output then takes about
// as much memory as the threads' ring buffers would, and no more than a thread's arena retains.
inline bool should_materialize_esa(int thread_count, Shape shape, Index kernel_radius) {
  const Index pixel_count = shape.height * get_padded_width(shape.width, kernel_radius);
  return shape.batch_size < max(thread_count, 2) && pixel_count <= 16384 * thread_count &&
         pixel_count * shape.channel_count <= 6 << 20;
}

// Stores ESA's output for a whole image, so that no thread recomputes it for its halo.
inline void run_with_materialized_esa(const KernelContext& context, const HfemWeights& weights, Index group_count,
                                      const InputView& images, float* statistics, const OutputView& results) {
  const Shape shape = images.shape;
  const Range all_channels{0, 2 * weights.channel_count};
  const RegionContext region_context(shape, shape.columns(), weights.gate_radius, all_channels.end);
  const RingBuffer xy(region_context, all_channels.end, shape.rows(), shape.columns(), shape.height,
                      weights.gate_radius);
  for (Index image_index = 0; image_index < shape.batch_size; ++image_index) {
    const InputView in = images.select_image(image_index);
    compute_row_statistics(context, in, weights.norm1, weights.esa_in, group_count, statistics, &xy);
    context.parallel_partition(1, shape.height, [&](Index, Index begin, Index end) {
      const Esa esa(weights, in, 0, statistics, shape.height);
      for (Index y = begin; y < end; ++y) {
        for_each_chunk(shape.columns(), [&](Index x, Index width) {
          esa.apply_attention(xy.get_read_row(y, x), width, all_channels, xy.get_write_row(y, x));
        });
        xy.zero_padding(y, {0, weights.channel_count});
      }
    });
    for_each_region(
        context, 1, shape.rows(), shape.width, {Hfem::kColumnMargin, weights.halo / 4},
        [&](const Region& region) { Hfem(weights, nullptr, &xy, in, region).run(results.select_image(image_index)); });
  }
}

inline void hfem_block(KernelContext& context) {
  const InputView in = read_input(context);
  const Shape shape = in.shape;
  const Index group_count = context.read_int("groups");
  const HfemWeights weights(context, shape.channel_count, group_count);
  const OutputView out = read_output(context, shape);
  float* const statistics = allocate_scratch<float>(shape.batch_size * shape.height * 3 * (shape.channel_count / 2));
  if (should_materialize_esa(context.thread_count(), shape, weights.gate_radius)) {
    return run_with_materialized_esa(context, weights, group_count, in, statistics, out);
  }
  compute_row_statistics(context, in, weights.norm1, weights.esa_in, group_count, statistics);
  transform_rows(context, weights, in, statistics, shape.height, shape.rows(), out);
}

}  // namespace srk::SRK_ISA

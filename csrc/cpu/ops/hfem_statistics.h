// The first pass of a FECAN block: norm, 1x1, and the per-row statistics of shuffle attention.
//
// Only the spatial half of the channels needs a variance. A mean commutes with the 1x1, so the other half is computed
// once per row, from the mean of its input.
#pragma once

#include "ops/common/attention.h"
#include "primitives/pointwise.h"
#include "primitives/ring_buffer.h"

namespace srk::SRK_ISA {

// Returns the outputs of `layer` in the first (half_index 0) or second (half_index 1) half of each group.
inline Linear gather_group_halves(const Linear& layer, Index group_count, Index half_index) {
  const Index length = layer.output_count / group_count / 2, output_count = layer.output_count / 2;
  float* weight = allocate_scratch<float>(output_count * layer.input_count);
  float* bias = allocate_scratch<float>(output_count);
  for (Index g = 0; g < group_count; ++g) {
    const Linear group_half = layer.slice((2 * g + half_index) * length, length);
    std::memcpy(weight + g * length * layer.input_count, group_half.weight, length * layer.input_count * sizeof(float));
    std::memcpy(bias + g * length, group_half.bias, length * sizeof(float));
  }
  return {weight, bias, output_count, layer.input_count};
}

// If `projection_out` is set, `in` must be one image, and the full output of the 1x1 is stored there.
inline void compute_row_statistics(const KernelContext& context, const InputView& in, const LayerNorm& norm,
                                   const Linear& proj_in, Index group_count, float* out,
                                   const RingBuffer* projection_out = nullptr) {
  const Shape shape = in.shape;
  const Index channel_count = shape.channel_count;
  const Index half_channels = channel_count / 2;
  const Index length = half_channels / group_count;
  const Index row_count = shape.batch_size * shape.height;
  const Index task_count =
      min(row_count, context.thread_count() * (1 + row_count * shape.width / context.thread_count() / 2048));

  context.parallel_for(task_count, [&](Index task) {
    const Linear channel_half = gather_group_halves(proj_in, group_count, 0);
    const Linear layer = projection_out ? proj_in : gather_group_halves(proj_in, group_count, 1);
    const Row n = allocate_chunk(channel_count), spatial = allocate_chunk(half_channels);
    Moments* const n_moments = allocate_scratch<Moments>(channel_count);
    Moments* const t_moments = allocate_scratch<Moments>(half_channels);
    for (Index row = row_count * task / task_count; row < row_count * (task + 1) / task_count; ++row) {
      for (Index c = 0; c < channel_count; ++c) n_moments[c] = t_moments[c / 2] = {};
      for_each_chunk(shape.columns(), [&](Index x, Index width) {
        const BasicRow<const float> source = in.row(row / shape.height, row % shape.height, x);
        load_chunk(source, channel_count, width, n);
        norm.apply(n, width, n);
        const BasicRow<const float> next = source.shift(kChunkPixels);
        const Row t = projection_out ? projection_out->get_write_row(row, x) : spatial;
        pointwise_gemm(
            layer, n, width,
            with_prefetch(next, with_prefetch(next.skip_channels(channel_count - layer.output_count), store_to(t))));
        for (Index c = 0; c < channel_count; ++c) n_moments[c].add_block<false>(n[c], width);
        for (Index c = 0, g = 0; g < group_count; ++g) {
          const Row group_rows = t.skip_channels(projection_out ? (g + 1) * length : 0);
          for (; c < (g + 1) * length; ++c) t_moments[c].add_block<true>(group_rows[c], width);
        }
      });
      float* const result = out + row * 3 * half_channels;
      for (Index c = 0; c < channel_count; ++c) store(n[c], splat(n_moments[c].mean()));
      pointwise_gemm(channel_half, n, 1, [result](Index o, Index, Vec v) { result[o] = v[0]; });
      for (Index c = 0; c < half_channels; ++c) {
        result[half_channels + c] = t_moments[c].mean();
        result[2 * half_channels + c] = t_moments[c].variance();
      }
    }
  });
}

inline void hfem_statistics(KernelContext& context) {
  const InputView in = read_input(context);
  const Index group_count = context.read_int("groups"), channel_count = in.shape.channel_count;
  const LayerNorm norm = LayerNorm::read(context, "norm1", channel_count);
  const Linear proj_in = Linear::read(context, "esa.proj_in", channel_count, channel_count);
  compute_row_statistics(context, in, norm, proj_in, group_count, context.read_output_pointer("out"));
}

}  // namespace srk::SRK_ISA

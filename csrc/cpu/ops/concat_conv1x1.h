// A 1x1 convolution of concatenated tensors. The concatenation is materialized one chunk at a time.
#pragma once

#include "generated_constants.h"
#include "primitives/pointwise.h"

namespace srk::SRK_ISA {

inline void concat_conv1x1(KernelContext& context) {
  const InputView in = read_input(context);
  const Shape shape = in.shape;
  const Index input_count = context.read_int("input_count");
  const Index out_channels = context.read_int("out_channels");
  const Index channel_count = shape.channel_count;
  const bool has_residual = context.read_int("has_residual");
  const float negative_slope = context.read_int("has_activation") ? kLeakyReluNegativeSlope : 1;
  const Shape out_shape{shape.batch_size, out_channels, shape.height, shape.width};
  AnyLayoutInput* const sources = allocate_scratch<AnyLayoutInput>(input_count + 1);  // the last is the residual
  for (Index j = 0, channels_last_mask = context.read_int("channels_last_mask"); j < input_count + has_residual;
       ++j, channels_last_mask /= 2) {
    const Name name = j < input_count ? Name("features") / j : Name("features.total");
    sources[j] = {{j ? context.read_input_pointer(name) : in.data, j < input_count ? shape : out_shape},
                  channels_last_mask % 2 != 0};
  }
  const Linear layer = Linear::read(context, "conv", out_channels, input_count * channel_count);
  const OutputView out = read_output(context, out_shape);

  context.parallel_partition(
      shape.batch_size, ceil_div(in.channel_stride, kChunkPixels), [&](Index image_index, Index begin, Index end) {
        const Row chunk = allocate_chunk(layer.input_count + out_channels);
        const Row residual = chunk.skip_channels(layer.input_count);
        BasicRow<const float>* const next = allocate_scratch<BasicRow<const float>>(input_count + 1);
        for_each_chunk({begin * kChunkPixels, min(end * kChunkPixels, in.channel_stride)}, [&](Index x, Index width) {
          for (Index j = 0; j < input_count + has_residual; ++j) {
            sources[j].load(image_index, x, width, chunk.skip_channels(j * channel_count));
            next[j] = sources[j].get_prefetch_rows(image_index, x + kChunkPixels, kChunkPixels);
          }
          const Row dst = out.row(image_index, 0, x);
          pointwise_gemm(layer, chunk, width, [=](Index o, Index i, Vec v) {
            if (i % kFloatsPerCacheLine == 0) {
              for (Index j = 0; j < input_count + has_residual; ++j) __builtin_prefetch(next[j][o] + i, 0, 2);
              __builtin_prefetch(dst[o] + i + kChunkPixels, 1, 2);
            }
            store(dst[o] + i, leaky_relu(has_residual ? v + load(residual[o] + i) : v, negative_slope), width - i);
          });
        });
      });
}

}  // namespace srk::SRK_ISA

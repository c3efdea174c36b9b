// Coordinate attention and contrast attention. Both produce, for each channel, one gate per row and one per column.
#pragma once

#include "ops/common/attention.h"
#include "primitives/pointwise.h"

namespace srk::SRK_ISA {

struct PooledAttentionWeights {
  bool is_coordinate;
  Linear reduce, expand[2];  // for rows and for columns; contrast attention has only the first

  static PooledAttentionWeights read(KernelContext& context, const Name& prefix, bool is_coordinate,
                                     Index channel_count, Index hidden_channels) {
    const Linear reduce = Linear::read(context, prefix / "reduce", hidden_channels, channel_count);
    const Linear first_expansion =
        Linear::read(context, prefix / (is_coordinate ? "expand_h" : "expand"), channel_count, hidden_channels);
    return {is_coordinate,
            reduce,
            {first_expansion, is_coordinate ? Linear::read(context, prefix / "expand_w", channel_count, hidden_channels)
                                            : first_expansion}};
  }
};

class PooledAttention {
 public:
  // Pools `x` with one task per channel, so that sums are independent of the thread count, and computes the gates in
  // place.
  PooledAttention(const KernelContext& context, const PooledAttentionWeights& weights, const InputView& x)
      : shape_(x.shape),
        first_column_(round_up(shape_.height, kFloatsPerCacheLine)),
        stride_(first_column_ + round_up(shape_.width, kFloatsPerCacheLine)),
        data_(allocate_scratch<float>(shape_.batch_size * shape_.channel_count * stride_)) {
    context.parallel_for(shape_.batch_size * shape_.channel_count, [&](Index task) {
      const float* const plane = x.data + task * shape_.height * shape_.width;
      weights.is_coordinate ? pool_rows_and_columns(plane, data_ + task * stride_)
                            : pool_contrast(plane, data_ + task * stride_);
    });
    context.parallel_for(shape_.batch_size, [&](Index image_index) {
      weights.is_coordinate ? compute_coordinate_gates(weights, get_gates(image_index))
                            : compute_contrast_gates(weights, get_gates(image_index));
    });
  }

  // Gates `width` pixels of channel c from (y, x), and calls epilogue(offset, vector, count) on the results. x must be
  // a multiple of kLanes.
  template <class Epilogue>
  SRK_INLINE void apply(const float* src, Index image_index, Index c, Index y, Index x, Index width,
                        const Epilogue& epilogue) const {
    const float row = get_gates(image_index)[c][y], *const columns = get_gates(image_index)[c] + first_column_ + x;
    for_each_vector(width, [&](Index i, Index n) { epilogue(i, load(src + i, n) * row * load(columns + i), n); });
  }

 private:
  Row get_gates(Index image_index) const { return {data_ + image_index * shape_.channel_count * stride_, stride_}; }

  void pool_rows_and_columns(const float* plane, float* means) const {
    constexpr Index kRowsPerPartialSum = 32;  // blocked summation limits the rounding error on tall images
    const Index height = shape_.height, width = shape_.width;
    float *const columns = means + first_column_, *const partial = allocate_scratch<float>(round_up(width, kLanes));
    std::memset(means, 0, stride_ * sizeof(float));
    for (Index top = 0; top < height; top += kRowsPerPartialSum) {
      std::memset(partial, 0, round_up(width, kLanes) * sizeof(float));
      for (Index y = top; y < min(top + kRowsPerPartialSum, height); ++y) {
        const auto add_to_column = [row = plane + y * width, partial](Index x, Index n) SRK_ALWAYS_INLINE {
          const Vec v = load(row + x, n);
          store(partial + x, load(partial + x) + v);
          return v;
        };
        means[y] = sum_terms(width, add_to_column) / width;
      }
      for (Index x = 0; x < width; x += kLanes) store(columns + x, load(columns + x) + load(partial + x));
    }
    for (Index x = 0; x < width; x += kLanes) store(columns + x, load(columns + x) / static_cast<float>(height));
  }

  void compute_coordinate_gates(const PooledAttentionWeights& weights, Row gates) const {
    const Row hidden = allocate_chunk(weights.reduce.output_count);
    const Range ranges[2] = {shape_.rows(), shape_.columns().shift(first_column_)};
    for (int axis = 0; axis < 2; ++axis) {
      for_each_chunk(ranges[axis], [&](Index x, Index width) {
        const Row means = gates.shift(x);
        pointwise_gemm(weights.reduce, means, width,
                       [&](Index o, Index i, Vec v) { store(hidden[o] + i, hardswish(v)); });
        pointwise_gemm(weights.expand[axis], hidden, width,
                       [&](Index o, Index i, Vec v) { store(means[o] + i, sigmoid(v)); });
      });
    }
  }

  void pool_contrast(const float* plane, float* dst) const {
    const Moments moments = Moments::compute<true>(plane, shape_.height * shape_.width);
    store(dst, splat(__builtin_sqrt(moments.variance()) + moments.mean()));
  }

  void compute_contrast_gates(const PooledAttentionWeights& weights, Row gates) const {
    const Row hidden = allocate_chunk(weights.reduce.output_count);
    pointwise_gemm(weights.reduce, gates, 1, [&](Index o, Index, Vec v) { store(hidden[o], clamp_min(v, 0)); });
    pointwise_gemm(weights.expand[0], hidden, 1, [&](Index o, Index, Vec v) {
      const Vec gate = sigmoid(v);
      for (Index i = 0; i < stride_; i += kLanes) store(gates[o] + i, i < first_column_ ? gate : splat(1));
    });
  }

  const Shape shape_;
  const Index first_column_, stride_;
  float* const data_;
};

}  // namespace srk::SRK_ISA

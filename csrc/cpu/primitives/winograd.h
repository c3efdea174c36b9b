// A 3x3 convolution by Winograd's F(4x4, 3x3): 36 multiplications per tile, where the direct form has 144.
//
// Inputs and weights are transformed to 6 x 6 points. At each point, the sum over channels is the GEMM of pointwise.h,
// with tiles as its outputs and output channels across the lanes, so that no transform needs a shuffle. The points are
// 0, +-5/8, +-3/2 and infinity, which have less rounding error than the usual +-1 and +-2.
#pragma once

#include "primitives/nhwc_tiles.h"
#include "primitives/pointwise.h"

namespace srk::SRK_ISA {

namespace winograd {

constexpr int kSide = 6, kPoints = kSide * kSide;
constexpr float a = 0.625f, b = 1.5f, aa = a * a, bb = b * b;
constexpr float scale_a = 1 / (2 * aa * (aa - bb)), scale_b = 1 / (2 * bb * (bb - aa));

SRK_INLINE void transform_inputs(const Vec (&d)[6], Vec (&out)[6]) {
  const Vec even_a = d[4] - bb * d[2], odd_a = d[3] - bb * d[1], even_b = d[4] - aa * d[2], odd_b = d[3] - aa * d[1];
  out[0] = aa * bb * d[0] + (d[4] - (aa + bb) * d[2]);
  out[1] = even_a + a * odd_a;
  out[2] = even_a - a * odd_a;
  out[3] = even_b + b * odd_b;
  out[4] = even_b - b * odd_b;
  out[5] = aa * bb * d[1] + (d[5] - (aa + bb) * d[3]);
}

SRK_INLINE void transform_weights(const Vec (&g)[3], Vec (&out)[6]) {
  const Vec even_a = g[0] + aa * g[2], even_b = g[0] + bb * g[2];
  out[0] = g[0] * (1 / (aa * bb));
  out[1] = (even_a + a * g[1]) * scale_a;
  out[2] = (even_a - a * g[1]) * scale_a;
  out[3] = (even_b + b * g[1]) * scale_b;
  out[4] = (even_b - b * g[1]) * scale_b;
  out[5] = g[2];
}

SRK_INLINE void transform_outputs(const Vec (&m)[6], Vec (&out)[4]) {
  const Vec even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
  out[0] = m[0] + even_a + even_b;
  out[1] = a * odd_a + b * odd_b;
  out[2] = aa * even_a + bb * even_b;
  out[3] = a * aa * odd_a + (b * bb * odd_b + m[5]);
}

// Applies Transform to the columns of src(y, x) and then to the rows, and calls dst(y, x, vector) on each result.
template <int In, int Out, void (&Transform)(const Vec (&)[In], Vec (&)[Out]), class Source, class Destination>
SRK_INLINE void transform_2d(const Source& src, const Destination& dst) {
  Vec columns[In][Out], line[In], result[Out];
  SRK_UNROLL
  for (int x = 0; x < In; ++x) {
    SRK_UNROLL
    for (int y = 0; y < In; ++y) line[y] = pin_to_register(src(y, x));
    Transform(line, columns[x]);
  }
  SRK_UNROLL
  for (int y = 0; y < Out; ++y) {
    SRK_UNROLL
    for (int x = 0; x < In; ++x) line[x] = columns[x][y];
    Transform(line, result);
    SRK_UNROLL
    for (int x = 0; x < Out; ++x) dst(y, x, result[x]);
  }
}

}  // namespace winograd

class Winograd {
 public:
  // `layer` has nine inputs for each channel of `in`, starting at `first_channel`. negative_slope = 1 disables
  // LeakyReLU.
  Winograd(const KernelContext& context, const TileGrid& tiles, const Linear& layer, const NhwcBuffer& in,
           Index first_channel, float negative_slope)
      : out(tiles, layer.output_count),
        tiles_(tiles),
        in_(in),
        layer_(layer),
        first_channel_(first_channel),
        input_count_(layer.input_count / 9),
        negative_slope_(negative_slope),
        point_stride_(input_count_ * out.stride + kFloatsPerCacheLine),
        slot_size_(max(max(round_up(input_count_, kLanes), out.stride), kCommonStride)),
        weights_(allocate_scratch<float>(winograd::kPoints * point_stride_)) {
    context.parallel_for(ceil_div(input_count_, kLanes), [&](Index task) {
      transform_weights(Range{task * kLanes, (task + 1) * kLanes} & Range{0, input_count_});
    });
  }

  const NhwcBuffer out;

  // Computes the tile rows `rows` in parallel, and calls on_region(region) on results while they are in the cache.
  template <class OnRegion>
  void run(Range rows, const OnRegion& on_region) const {
    tiles_.for_each_tile_range(rows, kTileOutputs, kMaxTiles / kTileOutputs, [&](Range tile_range) {
      convolve(tile_range);
      tiles_.for_each_tile_row(tile_range, on_region);
    });
  }

 private:
  // Enough tiles to amortize reading the weights, and few enough to fit in the L2 cache with them.
  static constexpr Index kMaxTiles = 18;
  // The networks' channel count. With compile-time strides, a transform needs half as many instructions.
  static constexpr Index kCommonStride = 64;
  using CommonStride = std::integral_constant<Index, kCommonStride>;

  void transform_weights(Range input_range) const {
    const Index tap_count = 9 * input_range.size();
    Vec* const by_tap = allocate_scratch<Vec>(round_up(tap_count, kLanes));
    for (Index o = 0; o < layer_.output_count; o += kLanes) {
      const BasicRow<const float> src{layer_.weight + o * layer_.input_count + 9 * input_range.begin,
                                      layer_.input_count};
      for (Index t = 0; t < tap_count; t += kLanes) {
        for (int i = 0; i < kLanes; ++i) {
          by_tap[t + i] = o + i < layer_.output_count ? load(src[i] + t, tap_count - t) : Vec{};
        }
        transpose(by_tap + t);
      }
      for (Index i = 0; i < input_range.size(); ++i) {
        const Row dst{weights_ + (input_range.begin + i) * out.stride + o, point_stride_};
        winograd::transform_2d<3, 6, winograd::transform_weights>(
            [&](int y, int x) { return by_tap[9 * i + 3 * y + x]; },
            [&](int y, int x, Vec v) { store(dst[6 * y + x], v); });
      }
    }
  }

  // A tile has one slot per point and one extra, so that each point's products overwrite the previous point's inputs.
  SRK_NOINLINE void convolve(Range tile_range) const {
    static constexpr float kNoBias[kMaxTiles] = {};
    const Index stride =
        (ceil_div((winograd::kPoints + 1) * slot_size_, kFloatsPerCacheLine) | 1) * kFloatsPerCacheLine;
    const Row tiles{allocate_scratch<float>(tile_range.size() * stride), stride};
    for_each_tile(tile_range, tiles, [&](const Region& tile, float* slots) {
      if (slot_size_ == kCommonStride && in_.stride == kCommonStride) {
        return transform_inputs(tile, slots + slot_size_, CommonStride(), CommonStride());
      }
      transform_inputs(tile, slots + slot_size_, slot_size_, in_.stride);
    });
    for (Index point = 0; point < winograd::kPoints; ++point) {
      const Linear transformed_inputs{tiles.data + (point + 1) * slot_size_, kNoBias, tile_range.size(), input_count_,
                                      stride};
      const Row weights{weights_ + point * point_stride_, out.stride}, products = tiles.shift(point * slot_size_);
      const float* next = weights.data + point_stride_;  // each register tile prefetches part of these weights
      const Index line_count = ceil_div(input_count_ * kTileVectors * kLanes / kFloatsPerCacheLine,
                                        ceil_div(tile_range.size(), kTileOutputs));
      for_each_register_tile(transformed_inputs, weights, out.stride,
                             [&](Index first_tile, Index, Index o, auto, const auto& compute) {
                               for (Index i = 0; i < line_count; ++i, next += kFloatsPerCacheLine) prefetch(next);
                               compute(products.skip_channels(first_tile).shift(o));
                             });
    }
    for_each_tile(tile_range, tiles, [&](const Region& tile, float* slots) {
      if (slot_size_ == kCommonStride && out.stride == kCommonStride) {
        return transform_outputs(slots, tile, CommonStride(), CommonStride());
      }
      transform_outputs(slots, tile, slot_size_, out.stride);
    });
  }

  template <class Body>
  SRK_INLINE void for_each_tile(Range tile_range, Row tiles, const Body& body) const {
    Index i = 0;
    tiles_.for_each_tile_row(tile_range, [&](const Region& tile_row) {
      for (Index x = tile_row.columns.begin; x < tile_row.columns.end; x += kTileSize) {
        body(Region{tile_row.image_index, tile_row.rows, Range{x, x + kTileSize} & tile_row.columns}, tiles[i++]);
      }
    });
  }

  // Both transforms prefetch the next tile's data, which the weights evict from a small L2 cache.
  static SRK_INLINE void prefetch(const float* address) { __builtin_prefetch(address, 0, 2); }

  template <class Stride>
  SRK_NOINLINE void transform_inputs(const Region& tile, float* slots, Stride slot_size, Stride stride) const {
    const float* rows[6];
    for (int y = 0; y < 6; ++y) {
      rows[y] = in_.get_pixel(tile.image_index, tile.rows.begin + y - 1, tile.columns.begin - 1) + first_channel_;
    }
    for (Index c = 0; c < input_count_; c += kLanes) {
      winograd::transform_2d<6, 6, winograd::transform_inputs>(
          [&](int y, int x) {
            if (x >= 2) prefetch(rows[y] + (x + kTileSize) * stride + c);
            return load(rows[y] + x * stride + c);
          },
          [&](int y, int x, Vec v) {
            prefetch(slots + (6 * y + x + winograd::kPoints + 1) * slot_size + kFloatsPerCacheLine + c);
            store(slots + (6 * y + x) * slot_size + c, v);
          });
    }
  }

  template <class Stride>
  SRK_NOINLINE void transform_outputs(const float* slots, const Region& tile, Stride slot_size, Stride stride) const {
    float* rows[kTileSize];
    for (int y = 0; y < kTileSize; ++y) {
      rows[y] =
          y < tile.rows.size() ? out.get_pixel(tile.image_index, tile.rows.begin + y, tile.columns.begin) : nullptr;
    }
    const Index width = tile.columns.size();
    const float negative_slope = negative_slope_;
    for (Index c = 0; c < layer_.output_count; c += kLanes) {
      const Vec bias = load(layer_.bias + c, layer_.output_count - c);
      winograd::transform_2d<6, 4, winograd::transform_outputs>(
          [&](int y, int x) {
            prefetch(slots + (6 * y + x + winograd::kPoints + 1) * slot_size + kFloatsPerCacheLine + c);
            return load(slots + (6 * y + x) * slot_size + c);
          },
          [&](int y, int x, Vec v) {
            if (!rows[y] || x >= width) return;
            prefetch(rows[y] + (x + kTileSize) * stride + c);
            store(rows[y] + x * stride + c, leaky_relu(v + bias, negative_slope));
          });
    }
  }

  const TileGrid& tiles_;
  const NhwcBuffer& in_;
  const Linear layer_;
  const Index first_channel_, input_count_;
  const float negative_slope_;
  const Index point_stride_, slot_size_;
  float* const weights_;  // indexed by point, input and output
};

}  // namespace srk::SRK_ISA

// Depthwise convolution of any odd size and dilation, one channel and one row block at a time.
//
// The register tile is kBlockRows rows by kTileVectors vectors. One load per multiply-add would be load-bound, so
// undilated kernels of height 3, 5 or 7 reuse each loaded vector for every row of the tile that it contributes to.
#pragma once

#include "primitives/epilogue.h"
#include "primitives/ring_buffer.h"

namespace srk::SRK_ISA {

struct Depthwise {
  const float *weight, *bias;
  Index height, width, dilation;

  static Depthwise read(KernelContext& context, const Name& prefix, Index height, Index width, Index dilation = 1) {
    return {context.read_input_pointer(prefix / "weight"), context.read_input_pointer(prefix / "bias"), height, width,
            dilation};
  }
  Depthwise skip_channels(Index c) const { return {weight + c * height * width, bias + c, height, width, dilation}; }
  Index radius_y() const { return height / 2 * dilation; }
  Index radius_x() const { return width / 2 * dilation; }
};

// Applies `layer` to the ring buffer `in`, starting at `first_channel`, and computes `rows` and `columns`.
class DepthwisePass {
 public:
  DepthwisePass(const Depthwise& layer, const RingBuffer& in, Index first_channel, Range rows, Range columns)
      : layer_(layer),
        in_(in),
        first_channel_(first_channel),
        rows_(rows),
        columns_(columns),
        reuses_rows_(layer.dilation == 1 && layer.height > 1 && layer.height <= 7),
        taps_(allocate_scratch<const float*>(layer.height * kBlockRows)) {}

  DepthwisePass(const Depthwise& layer, const RingBuffer& in, Index first_channel, const RingBuffer& out)
      : DepthwisePass(layer, in, first_channel, out.rows, out.columns) {}

  // Binds the tap pointers to the row block at y. Returns false if that block contains none of the output rows.
  bool bind_rows(Index y) {
    if ((get_block_rows(y) & rows_).empty()) return false;
    const Index count = reuses_rows_ ? layer_.height + kBlockRows - 1 : layer_.height * kBlockRows;
    for (Index i = 0; i < count; ++i) {
      const Index offset = reuses_rows_ ? i : i / kBlockRows * layer_.dilation + i % kBlockRows;
      const Row row = in_.get_read_row(y - layer_.radius_y() + offset, columns_.begin - layer_.radius_x());
      taps_[i] = row[first_channel_];
      in_stride_ = row.stride;
    }
    return true;
  }

  // Calls epilogue(r, x, vector) on each result of channel c, where r is the row index within the block.
  template <class Epilogue>
  void run(Index c, const Epilogue& epilogue) const {
    switch (reuses_rows_ ? layer_.height : 0) {
      case 3:
        return convolve<3>(c, epilogue);
      case 5:
        return convolve<5>(c, epilogue);
      case 7:
        return convolve<7>(c, epilogue);
      default:
        return layer_.height == 1 ? convolve<1>(c, epilogue) : convolve<0>(c, epilogue);
    }
  }

 private:
  // Height = 0 selects the generic path, for any height and dilation.
  template <int Height, class Epilogue>
  SRK_NOINLINE void convolve(Index c, const Epilogue& epilogue) const {
    const Depthwise layer = layer_.skip_channels(c);
    const Index width = columns_.size(), channel_offset = c * in_stride_;
    const float* rows[Height + kBlockRows - 1];
    for (int i = 0; Height && i < Height + kBlockRows - 1; ++i) rows[i] = taps_[i] + channel_offset;
    const auto compute_tile = [&](auto vectors, Index x) SRK_ALWAYS_INLINE {
      constexpr int kVectors = decltype(vectors)::value;
      Vec sums[kBlockRows][kVectors];
      for_each_sum(sums, [&](int, Index, Vec& sum) { sum = splat(*layer.bias); });
      if constexpr (Height == 0) {
        accumulate_separate_rows(layer, taps_, channel_offset + x, sums);
      } else {
        accumulate_reused_rows<Height>(layer, rows, x, sums);
      }
      for_each_sum(sums, [&](int r, Index lane, Vec& sum) { epilogue(r, x + lane, sum); });
    };
    Index x = 0;
    for (; x + (kTileVectors - 1) * kLanes < width; x += kTileVectors * kLanes) {
      compute_tile(std::integral_constant<int, kTileVectors>(), x);
    }
    for (; x < width; x += kLanes) compute_tile(std::integral_constant<int, 1>(), x);
  }

  template <int Vectors, class Body>
  static SRK_INLINE void for_each_sum(Vec (&sums)[kBlockRows][Vectors], const Body& body) {
    SRK_UNROLL
    for (int r = 0; r < kBlockRows; ++r) {
      SRK_UNROLL
      for (int v = 0; v < Vectors; ++v) body(r, v * kLanes, sums[r][v]);
    }
  }

  template <int Vectors>
  static SRK_INLINE void accumulate_separate_rows(const Depthwise& layer, const float* const* rows, Index x,
                                                  Vec (&sums)[kBlockRows][Vectors]) {
    if (layer.width < 1 || layer.height < 1) __builtin_unreachable();
    for (Index kx = 0; kx < layer.width; ++kx, x += layer.dilation) {
      for (Index ky = 0; ky < layer.height; ++ky) {
        const Vec w = splat(layer.weight[ky * layer.width + kx]);
        for_each_sum(sums, [&](int r, Index lane, Vec& sum) { sum += w * load(rows[ky * kBlockRows + r] + x + lane); });
      }
    }
  }

  template <int Height, int Vectors>
  static SRK_INLINE void accumulate_reused_rows(const Depthwise& layer, const float* const* rows, Index x,
                                                Vec (&sums)[kBlockRows][Vectors]) {
    if (layer.width < 1) __builtin_unreachable();
    for (Index kx = 0; kx < layer.width; ++kx, x += layer.dilation) {
      Vec w[Height];
      SRK_UNROLL
      for (int ky = 0; ky < Height; ++ky) w[ky] = splat(layer.weight[ky * layer.width + kx]);
      SRK_UNROLL
      for (int i = 0; i < Height + kBlockRows - 1; ++i) {
        SRK_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          const Vec loaded = load(rows[i] + x + v * kLanes), value = Height > 1 ? pin_to_register(loaded) : loaded;
          SRK_UNROLL
          for (int r = 0; r < kBlockRows; ++r) {
            if (0 <= i - r && i - r < Height) sums[r][v] += w[i - r] * value;
          }
        }
      }
    }
  }

  const Depthwise layer_;
  const RingBuffer& in_;
  const Index first_channel_;
  const Range rows_, columns_;
  const bool reuses_rows_;
  const float** const taps_;  // each input row at its leftmost tap, in the first channel
  Index in_stride_ = 0;
};

}  // namespace srk::SRK_ISA

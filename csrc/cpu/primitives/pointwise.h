// Per-pixel operations across channels: the GEMM of every dense convolution, and LayerNorm.
//
// The register tile is 6 outputs by kTileVectors vectors of pixels: 12 accumulators in AVX2's 16 registers, and 24 in
// 32 registers. Six divides all of FECAN's channel counts. Weights are broadcast directly from the parameters, so there
// is no packed copy to invalidate. Consecutive layers exchange one chunk of pixels, which stays in the L1 cache.
#pragma once

#include "generated_constants.h"
#include "primitives/epilogue.h"
#include "primitives/layouts.h"

namespace srk::SRK_ISA {

constexpr int kTileOutputs = 6;
constexpr int kChunkPixels = 64;

// Calls body(x, width) for each chunk of the columns.
template <class Body>
SRK_INLINE void for_each_chunk(Range columns, const Body& body) {
  for (Index x = columns.begin; x < columns.end; x += kChunkPixels) body(x, min(kChunkPixels, columns.end - x));
}

// The channel stride is an odd number of cache lines, or a tile would map to only a quarter of the L1 cache's sets.
inline Row allocate_chunk(Index channel_count) {
  return {allocate_scratch<float>(channel_count * (kChunkPixels + kFloatsPerCacheLine)),
          kChunkPixels + kFloatsPerCacheLine};
}

// Input rows without a constant stride, such as the taps of a 3x3 convolution.
struct RowTable {
  const float* const* rows;
  Index x;

  const float* operator[](Index i) const { return rows[i] + x; }
  RowTable shift(Index offset) const { return {rows, x + offset}; }
};

struct Linear {
  const float *weight, *bias;
  Index output_count = 0, input_count = 0;
  Index stride = input_count;  // between the weights of consecutive outputs

  static Linear read(KernelContext& context, const Name& prefix, Index output_count, Index input_count) {
    return {context.read_input_pointer(prefix / "weight"), context.read_input_pointer(prefix / "bias"), output_count,
            input_count};
  }
  Linear slice(Index first_output, Index count) const {
    return {weight + first_output * stride, bias + first_output, count, input_count, stride};
  }
};

// A `Transposed` layer has no bias, and `stride` is between the weights of consecutive inputs.
template <int Outputs, int Vectors, bool Transposed, class Source>
SRK_NOINLINE void gemm_tile(const float* weight, const float* bias, Index input_count, Index stride, Source in,
                            Row out) {
  Vec sums[Outputs][Vectors];
  SRK_UNROLL
  for (int o = 0; o < Outputs; ++o) {
    SRK_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[o][v] = Transposed ? Vec{} : splat(bias[o]);
  }
  if (input_count < 1) __builtin_unreachable();  // otherwise GCC keeps `sums` in memory
  for (Index i = 0; i < input_count; ++i) {
    Vec pixels[Vectors];
    SRK_UNROLL
    for (int v = 0; v < Vectors; ++v) pixels[v] = load(in[i] + v * kLanes);
    SRK_UNROLL
    for (int o = 0; o < Outputs; ++o) {
      const Vec w = splat(weight[Transposed ? i * stride + o : o * stride + i]);
      SRK_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[o][v] += w * pixels[v];
    }
  }
  SRK_UNROLL
  for (int o = 0; o < Outputs; ++o) {
    SRK_UNROLL
    for (int v = 0; v < Vectors; ++v) store(out[o] + v * kLanes, sums[o][v]);
  }
}

// Partitions a GEMM on `width` pixels, rounded up to whole vectors, into register tiles. Calls body(first_output,
// output_count, x, vectors, compute) on each, where compute(out) stores the tile's results to `out`.
template <bool Transposed = false, class Source, class Body>
SRK_INLINE void for_each_register_tile(const Linear& layer, const Source& in, Index width, const Body& body) {
  // Tiles have nearly equal heights: 14 outputs split into 5, 5 and 4, because a tile of 2 cannot hide the FMA latency.
  const std::uint32_t tile_count = ceil_div(layer.output_count, kTileOutputs), total = layer.output_count;
  const Index tile_height = total / tile_count, taller_tile_count = total % tile_count;
  for (Index x = 0; x < width; x += kTileVectors * kLanes) {
    dispatch_constant<kTileVectors>(ceil_div(width - x, kLanes), [&](auto vectors) {
      for (Index tile = 0, first_output = 0; tile < tile_count; ++tile) {
        const Index output_count = tile_height + (tile < taller_tile_count);
        body(first_output, output_count, x, vectors, [&](Row out) {
          dispatch_constant<kTileOutputs>(output_count, [&](auto count) {
            gemm_tile<decltype(count)::value, decltype(vectors)::value, Transposed>(
                layer.weight + first_output * (Transposed ? 1 : layer.stride),
                Transposed ? nullptr : layer.bias + first_output, layer.input_count, layer.stride, in.shift(x), out);
          });
        });
        first_output += output_count;
      }
    });
  }
}

// Applies `layer` to `width` pixels, and calls epilogue(output, x, vector) on each result.
template <class Source, class Epilogue>
SRK_NOINLINE void pointwise_gemm(const Linear layer, const Source in, Index width, const Epilogue epilogue) {
  for_each_register_tile(layer, in, width,
                         [&](Index first_output, Index output_count, Index x, auto vectors, const auto& compute) {
                           alignas(Vec) float results[kTileOutputs * vectors * kLanes];
                           const Row sums{results, vectors * kLanes};
                           compute(sums);
                           for (Index o = 0; o < output_count; ++o) {
                             for (int v = 0; v < vectors; ++v) {
                               epilogue(first_output + o, x + v * kLanes, load(sums[o] + v * kLanes));
                             }
                           }
                         });
}

struct LayerNorm {
  const float *weight, *bias;
  Index channel_count;

  static LayerNorm read(KernelContext& context, const Name& prefix, Index channel_count) {
    return {context.read_input_pointer(prefix / "weight"), context.read_input_pointer(prefix / "bias"), channel_count};
  }

  // Calls body(x, vectors, mean, scale) on a few vectors at a time. The normalized value is (value - mean) * scale.
  template <class Body>
  SRK_INLINE void dispatch_moments(Row chunk, Index width, const Body& body) const {
    constexpr int kVectors = 4;  // independent accumulators hide the latency of the additions
    const float inverse_count = 1.f / channel_count;
    for (Index x = 0; x < width; x += kVectors * kLanes) {
      dispatch_constant<kVectors>(ceil_div(width - x, kLanes), [&](auto vectors) {
        Vec mean[vectors] = {}, scale[vectors] = {};
        const auto for_each = [&](const auto& add) {
          for (Index c = 0; c < channel_count; ++c) {
            for (int v = 0; v < vectors; ++v) add(v, load(chunk[c] + x + v * kLanes));
          }
        };
        for_each([&](int v, Vec value) { mean[v] += value; });
        for (Vec& sum : mean) sum /= static_cast<float>(channel_count);
        for_each([&](int v, Vec value) { scale[v] += (value - mean[v]) * (value - mean[v]); });
        for (Vec& squares : scale) squares = 1 / sqrt(squares * inverse_count + static_cast<float>(kLayerNormEps));
        body(x, vectors, mean, scale);
      });
    }
  }

  // Normalizes `width` pixels of `chunk`. `out` may alias `chunk`.
  SRK_NOINLINE void apply(Row chunk, Index width, Row out) const {
    dispatch_moments(chunk, width, [&](Index x, auto vectors, const Vec* mean, const Vec* scale) SRK_ALWAYS_INLINE {
      for (Index c = 0; c < channel_count; ++c) {
        const float w = weight[c], b = bias[c];
        for (int v = 0; v < vectors; ++v) {
          store(out[c] + x + v * kLanes, (load(chunk[c] + x + v * kLanes) - mean[v]) * scale[v] * w + b);
        }
      }
    });
  }
};

}  // namespace srk::SRK_ISA

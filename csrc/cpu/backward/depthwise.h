// Depthwise convolution of whole channels: the forward pass, or the input and weight gradients in one pass.
//
// A band of one channel is copied into a zero-padded buffer, where each tap is a constant offset. Both gradients
// multiply the output gradient at the negated offsets, so one load feeds two multiply-adds.
#pragma once

#include "backward/instruction.h"

namespace srk::SRK_ISA::backward {

class DepthwiseBand {
 public:
  DepthwiseBand(const Instruction& instruction, Range rows)
      : instruction_(instruction),
        rows_(rows),
        width_(instruction.source.width),
        tap_count_(instruction.options[0] * instruction.options[1]),
        radius_y_(instruction.options[0] / 2 * instruction.options[2]),
        padding_(round_up(instruction.options[1] / 2 * instruction.options[2], kLanes)),
        stride_(round_up(width_, kLanes) + padding_),
        vector_count_(round_up(rows.size() * ceil_div(width_, kLanes), kVectors)),
        offsets_(allocate_scratch<Index>(tap_count_)),
        locations_(allocate_scratch<VectorLocation>(vector_count_)),
        sums_(allocate_scratch<Vec>(tap_count_)) {
    const Index size = padding_ + rows.expand(radius_y_).size() * stride_;
    padded_ = static_cast<float*>(std::memset(allocate_scratch<float>(size), 0, size * sizeof(float))) + padding_ +
              radius_y_ * stride_;
    const Index height = instruction.options[0], width = instruction.options[1], dilation = instruction.options[2];
    for (Index tap = 0; tap < tap_count_; ++tap) {
      const Index offset = ((tap / width - height / 2) * stride_ + tap % width - width / 2) * dilation;
      offsets_[tap] = instruction.is_backward ? -offset : offset;
    }
    VectorLocation* location = locations_;
    for (Index y = 0; y < rows.size(); ++y) {
      for (Index x = 0; x < width_; x += kLanes) *location++ = {padded_ + y * stride_ + x, y * width_ + x, width_ - x};
    }
    for (; location < locations_ + vector_count_; ++location) *location = {padded_, 0, 0};
  }

  // Computes channel c, and writes its partial weight and bias gradients to `gradients`.
  void run(Index c, float* gradients) const {
    const Index channel_count = instruction_.source.channel_count, first_pixel = rows_.begin * width_;
    const Range valid_rows = rows_.expand(radius_y_) & Range{0, instruction_.source.height};
    for (Index y = valid_rows.begin; y < valid_rows.end; ++y) {
      const float* const src = instruction_.source[c] + y * width_;
      float* const dst = padded_ + (y - rows_.begin) * stride_;
      copy_row_padded(src, width_, dst);
    }
    const float* const weight = instruction_.parameters + c * tap_count_;
    const float bias = instruction_.is_backward ? 0 : instruction_.parameters[channel_count * tap_count_ + c];
    float* const out = instruction_.out ? instruction_.out[c] + first_pixel : nullptr;
    if (!instruction_.computes_weight_grad) return convolve<false>(weight, bias, nullptr, out);
    for (Index tap = 0; tap < tap_count_; ++tap) sums_[tap] = Vec{};
    convolve<true>(weight, bias, instruction_.saved[c] + first_pixel, out);
    for (Index tap = 0; tap < tap_count_; ++tap) gradients[c * tap_count_ + tap] = sum_lanes(sums_[tap]);
    gradients[channel_count * tap_count_ + c] = sum_values(instruction_.source[c] + first_pixel, rows_.size() * width_);
  }

 private:
  // Vectors in a register tile. A tile wraps around to the next row, so it is full at any image width.
  static constexpr int kVectors = kInstructionSet == InstructionSet::avx2 ? 6 : 8;

  struct VectorLocation {
    const float* padded;
    Index pixel, count;
  };

  template <bool ComputesWeightGrad>
  SRK_NOINLINE void convolve(const float* weight, float bias, const float* saved, float* out) const {
    const Index tap_count = tap_count_, *const offsets = offsets_;
    Vec* const tap_sums = sums_;
    if (tap_count < 1) __builtin_unreachable();
    for (const VectorLocation* tile = locations_; tile < locations_ + vector_count_; tile += kVectors) {
      Vec sums[kVectors], saved_inputs[kVectors];
      const float* src[kVectors];
      SRK_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = splat(bias);
        src[v] = tile[v].padded;
        if constexpr (ComputesWeightGrad) saved_inputs[v] = load(saved + tile[v].pixel, tile[v].count);
      }
      for (Index tap = 0; tap < tap_count; ++tap) {
        const Vec w = splat(weight[tap]);
        const Index offset = offsets[tap];
        Vec tap_sum = {};
        SRK_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Vec loaded = load(src[v] + offset), value = ComputesWeightGrad ? pin_to_register(loaded) : loaded;
          sums[v] += w * value;
          if constexpr (ComputesWeightGrad) tap_sum = v ? tap_sum + saved_inputs[v] * value : saved_inputs[v] * value;
        }
        if constexpr (ComputesWeightGrad) tap_sums[tap] += tap_sum;
      }
      SRK_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if (out) store(out + tile[v].pixel, sums[v], tile[v].count);
      }
    }
  }

  const Instruction& instruction_;
  const Range rows_;
  const Index width_, tap_count_, radius_y_, padding_, stride_, vector_count_;
  Index* const offsets_;
  VectorLocation* const locations_;
  Vec* const sums_;
  float* padded_;  // the band's first pixel
};

inline void run_depthwise(const KernelContext& context, const Instruction& instruction) {
  const WorkspaceView& in = instruction.source;
  const Index halo = (instruction.options[0] - 1) * instruction.options[2];
  // Each band starts at a vector boundary, as the epilogue requires.
  const ChunkPartition bands(in.height, max(8192 / in.width, 2 * halo + kFloatsPerCacheLine), kFloatsPerCacheLine);
  const Index length = in.channel_count * (instruction.options[0] * instruction.options[1] + 1);
  const PartialSums partial_sums(context, instruction.computes_weight_grad ? bands.count : 0, length,
                                 instruction.gradients);
  const Index group_count = min(in.channel_count, ceil_div(context.get_task_count(4), bands.count));
  context.parallel_for(bands.count * group_count, [&](Index task) {
    const Index i = task / group_count, group = task % group_count;
    const DepthwiseBand band(instruction, bands[i]);
    for (Index c = in.channel_count * group / group_count; c < in.channel_count * (group + 1) / group_count; ++c) {
      band.run(c, instruction.computes_weight_grad ? partial_sums[i] : nullptr);
      instruction.apply_epilogue({c, c + 1}, {bands[i].begin * in.width, bands[i].end * in.width});
    }
  });
  partial_sums.reduce();
}

}  // namespace srk::SRK_ISA::backward

// One instruction of a backward program and its epilogue, as sr_kernels/autodiff/fusion_groups.py serializes them.
//
// A channel's pixels are contiguous and padded to whole vectors, so elementwise loops need no remainder. The padding is
// uninitialized, and every reduction masks it.
#pragma once

#include <initializer_list>

#include "generated_constants.h"
#include "primitives/activations.h"
#include "primitives/regions.h"

namespace srk::SRK_ISA::backward {

struct WorkspaceView {
  float* data;
  Index channel_count, height, width, channel_stride;
  Index first_local_channel = -1;  // if >= 0, the view is at this channel of a thread-local buffer

  explicit operator bool() const { return channel_count > 0; }
  float* operator[](Index c) const { return data + c * channel_stride; }
  Row get_row(Index pixel) const { return {data + pixel, channel_stride}; }
  Index pixel_count() const { return height * width; }
  Shape shape() const { return {1, channel_count, height, width}; }
};

struct ValueAndDerivative {
  Vec value, derivative;
};

// Phi(-a) is exp(-a^2 / 2) times a polynomial in 1 / (1 + p a), within 7.5e-8 (Abramowitz and Stegun, 26.2.17). That
// costs more than the forward kernels' approximation, but the derivative needs the exponential anyway.
SRK_INLINE ValueAndDerivative gelu_with_derivative(Vec x) {
  const Vec a = abs(x), t = 1 / (1 + 0.2316419f * a);
  const Vec density = exp(clamp_min(-0.5f * x * x - 0.918938533f, -60));
  const Vec series = (((1.330274429f * t - 1.821255978f) * t + 1.781477937f) * t - 0.356563782f) * t + 0.319381530f;
  const Vec tail = density * t * series, cdf = x > 0 ? 1 - tail : tail;
  return {x * cdf, cdf + x * density};
}

struct EpilogueOp {
  ElementwiseOp op;
  WorkspaceView operand;

  // Applies the op to whole vectors of `channel_range` and `pixels`. `src` and `dst` may alias.
  SRK_NOINLINE void apply(const WorkspaceView& src, const WorkspaceView& dst, Range channel_range, Range pixels) const {
    const auto for_each = [&](const auto& body) SRK_ALWAYS_INLINE {
      for (Index c = channel_range.begin; c < channel_range.end; ++c) {
        const float* const in = src[c];
        float *const out = dst[c], *const operand_data = operand[c];
        for (Index p = pixels.begin; p < pixels.end; p += kLanes) store(out + p, body(load(in + p), operand_data + p));
      }
    };
    const auto activate = [&](const auto& function) SRK_ALWAYS_INLINE {
      for_each([&](Vec v, float* derivative) SRK_ALWAYS_INLINE {
        const ValueAndDerivative result = function(v);
        store(derivative, result.derivative);
        return result.value;
      });
    };
    switch (op) {
      case ElementwiseOp::kNone:
        return for_each([](Vec v, float*) { return v; });
      case ElementwiseOp::kAdd:
        return for_each([](Vec v, float* operand_data) { return v + load(operand_data); });
      case ElementwiseOp::kMultiply:
        return for_each([](Vec v, float* operand_data) { return v * load(operand_data); });
      case ElementwiseOp::kGelu:
        return activate([](Vec v) SRK_ALWAYS_INLINE { return gelu_with_derivative(v); });
      case ElementwiseOp::kLeakyRelu:
        return activate([](Vec v) {
          return ValueAndDerivative{leaky_relu(v, kLeakyReluNegativeSlope),
                                    v > 0 ? splat(1) : splat(kLeakyReluNegativeSlope)};
        });
      case ElementwiseOp::kRelu:
        return activate([](Vec v) { return ValueAndDerivative{clamp_min(v, 0), v > 0 ? splat(1) : Vec{}}; });
      case ElementwiseOp::kHardswish:
        return activate([](Vec v) {
          return ValueAndDerivative{hardswish(v), v <= -3 ? Vec{} : v >= 3 ? splat(1) : v / 3 + 0.5f};
        });
      case ElementwiseOp::kSigmoid:
        return activate([](Vec v) { return ValueAndDerivative{sigmoid(v), sigmoid(v) * (1 - sigmoid(v))}; });
      case ElementwiseOp::kSqrt:  // as in PyTorch's std, the derivative at 0 is 0
        return activate([](Vec v) { return ValueAndDerivative{sqrt(v), v == 0 ? Vec{} : 0.5f / sqrt(v)}; });
    }
  }
};

struct Instruction {
  // Decodes one instruction and advances `serialized`. `all_gradients` are one image's partial parameter gradients.
  Instruction(const Index*& serialized, float* workspace, const float* all_parameters, float* all_gradients) {
    const auto read_view = [&] {
      return WorkspaceView{
          workspace + *serialized++, *serialized++, *serialized++, *serialized++, *serialized++, *serialized++};
    };
    opcode = static_cast<Opcode>(*serialized++);
    for (Index& option : options) option = *serialized++;
    parameters = all_parameters + *serialized;
    gradients = all_gradients + *serialized++;
    is_backward = *serialized++;
    computes_weight_grad = *serialized++;
    for (WorkspaceView* operand_view : {&source, &out, &saved, &statistics, &statistics_out}) {
      *operand_view = read_view();
    }
    for (EpilogueOp& epilogue_op : epilogue) epilogue_op = {static_cast<ElementwiseOp>(*serialized++), read_view()};
  }

  Opcode opcode;
  Index options[3];
  const float* parameters;
  float* gradients;
  bool is_backward, computes_weight_grad;
  WorkspaceView source, out, saved, statistics, statistics_out;
  EpilogueOp epilogue[kMaxEpilogueOps];

  // Returns a copy whose thread-local views point into `local_buffer`.
  Instruction bind_local_channels(Row local_buffer) const {
    Instruction instruction = *this;
    const auto bind = [&](WorkspaceView& view) {
      if (view.first_local_channel >= 0) {
        view.data = local_buffer[view.first_local_channel], view.channel_stride = local_buffer.stride;
      }
    };
    for (WorkspaceView* operand_view : {&instruction.source, &instruction.out, &instruction.saved}) bind(*operand_view);
    for (EpilogueOp& epilogue_op : instruction.epilogue) bind(epilogue_op.operand);
    return instruction;
  }

  // Applies the epilogue ops from index `first_op` to `out` while it is in the cache. `pixels` must cover whole vectors
  // or end at the channel's last pixel.
  void apply_epilogue(Range channel_range, Range pixels, int first_op = 0) const {
    for (int i = first_op; i < kMaxEpilogueOps && epilogue[i].op != ElementwiseOp::kNone; ++i) {
      epilogue[i].apply(out, out, channel_range, pixels);
    }
  }
};

// Partitions [0, total) into nearly equal chunks whose length is a multiple of `alignment`. The partition is
// independent of the thread count, so sums are too.
struct ChunkPartition {
  ChunkPartition(Index total, Index max_length, Index alignment)
      : total(total),
        length(round_up(ceil_div(total, ceil_div(total, max_length)), alignment)),
        count(ceil_div(total, length)) {}

  const Index total, length, count;

  Range operator[](Index i) const { return {i * length, min(total, (i + 1) * length)}; }
};

// One partial sum of a gradient for each chunk. `reduce` accumulates them into `total`, because an op may use a layer
// twice.
class PartialSums {
 public:
  PartialSums(const KernelContext& context, Index count, Index length, float* total)
      : context_(context),
        count_(count),
        length_(length),
        total_(total),
        data_(allocate_scratch<float>(count * length)) {}

  float* operator[](Index chunk) const { return data_ + chunk * length_; }

  void reduce() const {
    if (!count_) return;
    constexpr Index kBlockSize = 1024;
    context_.parallel_for(ceil_div(length_, kBlockSize), [&](Index block) {
      const Index begin = block * kBlockSize, size = min(kBlockSize, length_ - begin);
      double sums[kBlockSize];
      for (Index i = 0; i < size; ++i) sums[i] = total_[begin + i];
      for (Index chunk = 0; chunk < count_; ++chunk) {
        for (Index i = 0; i < size; ++i) sums[i] += (*this)[chunk][begin + i];
      }
      for (Index i = 0; i < size; ++i) total_[begin + i] = sums[i];
    });
  }

 private:
  const KernelContext& context_;
  const Index count_, length_;
  float *const total_, *const data_;
};

inline double sum_values(const float* values, Index length) {
  return sum_terms(length, [=](Index x, Index count) { return load(values + x, count); });
}

// Runs body(c) in parallel for each channel of `view`.
template <class Body>
void parallel_for_channels(const KernelContext& context, const WorkspaceView& view, const Body& body) {
  const Index task_count =
      min(view.channel_count, min(context.get_task_count(4), 1 + view.channel_count * view.pixel_count() / 8192));
  context.parallel_for(task_count, [&](Index i) {
    for (Index c = view.channel_count * i / task_count; c < view.channel_count * (i + 1) / task_count; ++c) body(c);
  });
}

// Runs body(c) and then the epilogue, in parallel for each channel of instruction.out.
template <class Body>
void compute_output_channels(const KernelContext& context, const Instruction& instruction, const Body& body) {
  parallel_for_channels(context, instruction.out, [&](Index c) {
    body(c);
    instruction.apply_epilogue({c, c + 1}, {0, instruction.out.pixel_count()});
  });
}

}  // namespace srk::SRK_ISA::backward

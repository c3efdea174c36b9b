// Fusion groups of per-pixel instructions. A task runs a whole group on one chunk of pixels, so intermediate values
// stay in the L2 cache and no barrier separates the instructions.
#pragma once

#include <new>

#include "backward/channel_mixing.h"
#include "backward/elementwise.h"

namespace srk::SRK_ISA::backward {

// The input and output tensors of a program, at one image index.
struct ExternalBuffers {
  const float* const* inputs;
  Index channels_last_mask;  // bit i is set if inputs[i] is channels-last
  float* const* input_gradients;
  Index image_index;

  void load(const Instruction& instruction, Range pixels) const {
    const Index i = instruction.options[0];
    const AnyLayoutInput input{{inputs[i], instruction.out.shape()}, (channels_last_mask >> min(i, 63) & 1) != 0};
    input.load(image_index, pixels.begin, pixels.size(), instruction.out.get_row(pixels.begin));
  }

  void store(const Instruction& instruction, Range pixels) const {
    const OutputView result{input_gradients[instruction.options[0]], instruction.source.shape()};
    for (Index c = 0; c < instruction.source.channel_count; ++c) {
      copy_floats(instruction.source[c] + pixels.begin, pixels.size(), result.row(image_index, 0, pixels.begin)[c]);
    }
  }
};

inline void run_per_pixel_group(const KernelContext& context, const Instruction* instructions, Index count,
                                Index local_channel_count = 0, const ExternalBuffers& external_buffers = {}) {
  const ChunkPartition chunks(max(instructions->source.pixel_count(), instructions->out.pixel_count()), 640,
                              kChunkPixels);
  PartialSums* const partial_sums = allocate_scratch<PartialSums>(count);
  for (Index i = 0; i < count; ++i) {
    new (partial_sums + i) PartialSums(context, instructions[i].computes_weight_grad ? chunks.count : 0,
                                       count_parameters(instructions[i]), instructions[i].gradients);
  }
  context.parallel_for(chunks.count, [&](Index chunk) {
    const Range pixels = chunks[chunk];
    const Index stride = (chunks.length / kFloatsPerCacheLine | 1) * kFloatsPerCacheLine;
    const Row local_buffer{allocate_scratch<float>(local_channel_count * stride), stride};
    for (Index i = 0; i < count; ++i) {
      const Instruction instruction = instructions[i].bind_local_channels(local_buffer.shift(-pixels.begin));
      switch (instruction.opcode) {
        case Opcode::kLoad:
          external_buffers.load(instruction, pixels);
          break;
        case Opcode::kStore:
          external_buffers.store(instruction, pixels);
          break;
        case Opcode::kCopy:
          run_copy(instruction, pixels);
          break;
        case Opcode::kNorm:
          run_norm(instruction, pixels, partial_sums[i][chunk]);
          break;
        case Opcode::kPointwise:
          run_pointwise(instruction, pixels, partial_sums[i][chunk]);
          break;
        default:
          throw_invalid_argument("backward: a fusion group contains an instruction that is not per-pixel");
      }
    }
  });
  for (Index i = 0; i < count; ++i) partial_sums[i].reduce();
}

}  // namespace srk::SRK_ISA::backward

// Runs a backward program on each image of a batch.
//
// With enough images, each thread processes whole images, so its workspace stays in the cache and it never waits at a
// barrier. Otherwise each instruction runs on all threads. Both schedules give identical results.
#pragma once

#include "backward/attention.h"
#include "backward/dense.h"
#include "backward/depthwise.h"

namespace srk::SRK_ISA::backward {

// A group with more than one instruction contains only per-pixel instructions.
inline void run_fusion_group(const KernelContext& context, const Instruction* instructions, Index count,
                             Index local_channel_count, const ExternalBuffers& external_buffers) {
  const Instruction& instruction = *instructions;
  switch (instruction.opcode) {
    case Opcode::kBroadcast:
      return run_broadcast(context, instruction);
    case Opcode::kReduceSum:
      return run_reduce_sum(context, instruction);
    case Opcode::kDepthwise:
      return run_depthwise(context, instruction);
    case Opcode::kDense:
      return run_dense(context, instruction);
    case Opcode::kMoments:
      return instruction.is_backward ? run_moments_backward(context, instruction) : run_moments(context, instruction);
    case Opcode::kAttention:
      return instruction.is_backward ? run_attention_backward(context, instruction)
                                     : run_attention(context, instruction);
    default:
      return run_per_pixel_group(context, instructions, count, local_channel_count, external_buffers);
  }
}

inline void run_program(KernelContext& context) {
  const Index batch_size = context.read_int("batch"), parameter_count = context.read_int("parameter_count");
  const auto read_buffers = [&](const Name& prefix, Index count) {
    float** const buffers = allocate_scratch<float*>(count);
    for (Index i = 0; i < count; ++i) buffers[i] = context.read_output_pointer(prefix / i);
    return buffers;
  };
  float* const* const inputs = read_buffers("inputs", context.read_int("input_count"));
  const float* const parameters = context.read_input_pointer("parameters");
  float* const* const input_gradients = read_buffers("input_gradients", context.read_int("input_gradient_count"));
  float* const parameter_gradients = static_cast<float*>(
      std::memset(context.read_output_pointer("parameter_gradients"), 0, parameter_count * sizeof(float)));
  const PartialSums gradients(context, batch_size, parameter_count, parameter_gradients);
  const Index channels_last_mask = context.read_int("channels_last_mask");
  const Index workspace_size = context.read_int("workspace_size");
  const Index length = context.count_remaining_ints();
  Index* const serialized = allocate_scratch<Index>(length);
  context.read_remaining_ints("instructions", serialized);

  const auto run_image = [&](Index image_index, int thread_count) {
    const KernelContext image_scope = context.create_scope(thread_count);
    float* const workspace = allocate_scratch<float>(workspace_size);
    advise_huge_pages(workspace, workspace_size);
    std::memset(gradients[image_index], 0, parameter_count * sizeof(float));
    for (const Index* next = serialized; next < serialized + length;) {
      const KernelContext group_scope = image_scope.create_scope(thread_count);
      const Index count = *next++, local_channel_count = *next++;
      Instruction* const instructions = allocate_scratch<Instruction>(count);
      for (Index i = 0; i < count; ++i) {
        new (instructions + i) Instruction(next, workspace, parameters, gradients[image_index]);
      }
      run_fusion_group(group_scope, instructions, count, local_channel_count,
                       {inputs, channels_last_mask, input_gradients, image_index});
    }
  };
  if (2 * batch_size > context.thread_count()) {
    context.parallel_for(batch_size, [&](Index image_index) { run_image(image_index, 1); });
  } else {
    for (Index image_index = 0; image_index < batch_size; ++image_index) run_image(image_index, context.thread_count());
  }
  gradients.reduce();
}

}  // namespace srk::SRK_ISA::backward

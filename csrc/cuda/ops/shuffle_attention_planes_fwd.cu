// Gates and shuffles dense planes, into a contiguous tensor of type OUTPUT.
#include "ops/shuffle_attention_planes.cuh"

struct Arguments {
  Tensor<const Element> x;
  Tensor<OUTPUT> out;
  Size size;
  Gates<CHANNELS> gates;
};

KERNEL(kPartitionThreads, 0) {
  const int pixel_count = arguments.size.height * arguments.size.width;
  const int target = get_shuffle_target(blockIdx.y, CHANNELS);
  float values[kPartitionVectors][8];
  load_partition(values, arguments.x, pixel_count);
  const float2 gate = load_read_only(arguments.gates.get_address(target));
  OUTPUT* const plane = arguments.out.offset_to(0, 0).data + target * arguments.out.channel_stride;
  UNROLL(vector, kPartitionVectors) {
    float results[8];
    UNROLL(index, 8) results[index] = apply_gate(0.5f * values[vector][index], gate.x, gate.y);
    const int position = get_vector_position(vector);
    if (position < pixel_count) store_rounded(plane + position, results);
  }
}

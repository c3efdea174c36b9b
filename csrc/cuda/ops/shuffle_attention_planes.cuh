// For tensors whose planes are dense and start on 16 bytes: a block takes PARTITION_PIXELS of one plane, in vectors.
#pragma once

#include "primitives/moments.cuh"

constexpr int kPartitionWarps = 8, kPartitionThreads = 32 * kPartitionWarps,
              kPartitionVectors = PARTITION_PIXELS / 8 / kPartitionThreads;

// The first pixel of this thread's vector.
DEVICE int get_vector_position(int vector) {
  return blockIdx.x * PARTITION_PIXELS + 8 * (vector * kPartitionThreads + get_thread());
}

// This thread's values of channel blockIdx.y. Beyond `pixel_count` they are zeros.
DEVICE void load_partition(float (&values)[kPartitionVectors][8], const Tensor<const Element>& x, int pixel_count) {
  const Element* const plane = x.offset_to(0, 0).data + blockIdx.y * x.channel_stride;
  UNROLL(vector, kPartitionVectors) {
    const int position = get_vector_position(vector);
    const uint4 bits =
        position < pixel_count ? load_read_only(reinterpret_cast<const uint4*>(plane + position)) : uint4{};
    const u32 pairs[4] = {bits.x, bits.y, bits.z, bits.w};
    UNROLL(pair, 4)
    values[vector][2 * pair] = unpack(pairs[pair]).x, values[vector][2 * pair + 1] = unpack(pairs[pair]).y;
  }
}

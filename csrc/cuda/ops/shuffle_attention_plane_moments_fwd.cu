// The statistics of dense planes.
#include "ops/shuffle_attention_planes.cuh"

struct Arguments {
  Tensor<const Element> x;
  Statistics<GATE_LENGTH> statistics;
  Size size;
};

KERNEL(kPartitionThreads, 2 * kPartitionWarps * sizeof(float)) {
  const int pixel_count = arguments.size.height * arguments.size.width;
  const float count = minimum(pixel_count - int(blockIdx.x) * PARTITION_PIXELS, PARTITION_PIXELS);
  float values[kPartitionVectors][8];
  load_partition(values, arguments.x, pixel_count);

  float* const scratch = reinterpret_cast<float*>(shared_memory);
  float sum = 0, squares = 0;
  UNROLL(vector, kPartitionVectors) UNROLL(index, 8) sum += values[vector][index];
  const float mean = sum_over_block<kPartitionWarps>(sum, scratch) * reciprocal_approx(count);
  if (arguments.statistics.is_spatial(blockIdx.y)) {
    UNROLL(vector, kPartitionVectors) {
      if (get_vector_position(vector) >= pixel_count) continue;
      UNROLL(index, 8) squares += (values[vector][index] - mean) * (values[vector][index] - mean);
    }
    squares = sum_over_block<kPartitionWarps>(squares, scratch + kPartitionWarps);
  }
  if (get_thread() == 0) arguments.statistics.store(blockIdx.y, blockIdx.x, {count, mean, squares});
}

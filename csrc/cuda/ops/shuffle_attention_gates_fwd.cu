// One shuffled channel's gate, from the statistics of partitions that cover `size` in row-major order.
#include "ops/shuffle_attention.cuh"

constexpr int kGateWarps = 16, kGateThreads = 32 * kGateWarps, kUnroll = 4;

struct Arguments {
  Statistics<GATE_LENGTH> statistics;
  AttentionParameters parameters;
  Gates<CHANNELS> gates;
  Size size, partition_size;
};

KERNEL(kGateThreads, 2 * kGateWarps * sizeof(float)) {
  float2* const gate = arguments.gates.get_address(blockIdx.x);
  if (blockIdx.x >= CHANNELS) {
    if (get_thread() == 0) *gate = {};
    return;
  }
  const auto& statistics = arguments.statistics;
  const int channel = get_shuffle_source(blockIdx.x, CHANNELS);
  const bool is_spatial = statistics.is_spatial(channel);
  const int height = arguments.size.height, width = arguments.size.width;
  const int partition_height = arguments.partition_size.height, partition_width = arguments.partition_size.width;
  const int columns = ceil_div(width, partition_width), partition_count = ceil_div(height, partition_height) * columns;

  // Sums are taken around the first partition's mean, so that they do not cancel.
  const float pivot = load_read_only(statistics.get_mean(channel, 0));
  float sum = 0, squares = 0;
  int row = get_thread() / columns, column = get_thread() % columns;
  const int row_step = kGateThreads / columns, column_step = kGateThreads % columns;
  _Pragma("unroll 1") for (int first = get_thread(); first < partition_count; first += kUnroll * kGateThreads) {
    COUNT_POINT(1);
    float means[kUnroll], variances[kUnroll];
    UNROLL(step, kUnroll) {
      const int partition = minimum(first + step * kGateThreads, partition_count - 1);
      means[step] = load_read_only(statistics.get_mean(channel, partition)) - pivot;
      variances[step] = is_spatial ? load_read_only(statistics.get_variance(channel, partition)) : 0;
    }
    UNROLL(step, kUnroll) {
      const int row_count = maximum(minimum(height - row * partition_height, partition_height), 0);
      const float count = float(row_count) * minimum(width - column * partition_width, partition_width);
      sum += count * means[step], squares += count * (means[step] * means[step] + variances[step]);
      row += row_step, column += column_step;
      if (column >= columns) ++row, column -= columns;
    }
  }
  float* const scratch = reinterpret_cast<float*>(shared_memory);
  const float scale = reciprocal_approx(float(height) * width);
  const float shift = sum_over_block<kGateWarps>(sum, scratch) * scale;
  const float variance = sum_over_block<kGateWarps>(squares, scratch + kGateWarps) * scale - shift * shift;
  if (get_thread() != 0) return;
  COUNT_POINT(2);

  const AttentionParameters& parameters = arguments.parameters;
  const int index = channel % GATE_LENGTH;
  const float mean = pivot + shift;
  if (is_spatial) {
    const float weight = parameters.spatial_weight[index];
    const float slope = weight * parameters.norm.weight[index] * rsqrt_approx(maximum(variance, 0.f) + GROUP_NORM_EPS);
    *gate = {slope, 0.5f * (weight * parameters.norm.bias[index] + parameters.spatial_bias[index] - slope * mean)};
  } else {
    *gate = {0, 0.5f * (parameters.channel_weight[index] * mean + parameters.channel_bias[index])};
  }
}

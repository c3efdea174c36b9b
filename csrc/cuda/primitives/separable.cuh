// The separable dilated convolution of one channel, as two matrix products on 16 x 16 tiles.
//
// A local and a dilated pass along one axis make one band matrix, so the result is vertical @ x @ horizontal^T. The
// first product's accumulators have the layout of the second one's B operand. Each pass pads its own input with zeros,
// so the tiles at an image's borders have band matrices of their own, and the four biases become two rank-one terms.
// A NaN reaches every tile whose products read it.
#pragma once

#include "primitives/fragments.cuh"
#include "primitives/packing.cuh"

template <int kKernelSize, int kDilatedKernelSize, int kDilationRate>
struct Separable {
  static constexpr int kSize = kKernelSize, kDilatedSize = kDilatedKernelSize, kDilation = kDilationRate;
  static constexpr int kRadius = kSize / 2, kDilatedRadius = kDilatedSize / 2 * kDilation;
  static constexpr int kHalo = kRadius + kDilatedRadius;
  // A tile's inputs are kSteps tiles, which start kMargin pixels before it.
  static constexpr int kMargin = 8 * ceil_div(maximum(kHalo, 1), 8), kSteps = 1 + kMargin / 8;
  static_assert(kSize <= 9 && kDilatedRadius <= 16);
};

// Calls visit(shape, index) for each of a list of Separable types.
template <class... Shapes, class Function>
DEVICE void for_each_branch(Function visit) {
  int index = 0;
  (visit(Shapes{}, index++), ...);
}
template <class... Shapes>
constexpr int count_branches() {
  return sizeof...(Shapes);
}

// Only an axis's first tile and its last two see a border within the dilated pass's radius.
enum TileClass { kFirstTile, kInteriorTile, kSecondLastTile, kLastTile, kTileClasses };
DEVICE int get_tile_class(int position, int length) {
  return position == 0 ? kFirstTile : maximum((position >> 4) + kLastTile - ((length - 1) >> 4), kInteriorTile);
}

// The biases' terms are the same for all positions further than this from both borders, which share one entry.
constexpr int kBiasMargin = 20, kBiasEntries = 2 * kBiasMargin + 1;
DEVICE int get_bias_index(int position, int length) {
  const int skipped = maximum(length - kBiasEntries, 0);
  return minimum(maximum(minimum(position, kBiasMargin), position - skipped), kBiasEntries - 1);
}

struct SeparableParameters {
  Layer local_h, local_v, dilated_h, dilated_v;
};

// One channel's. The biases add row_terms[y].x * column_terms[x] + row_terms[y].y.
struct SeparableWeights {
  uint4 bands[2][kTileClasses][4][32];  // [horizontal, vertical][class][step], as A operands
  uint4 gate[9][32];                    // a square kernel: for each row, a window of three 8 x 8 band matrices
  float2 row_terms[kBiasEntries];
  float column_terms[kBiasEntries];
  float gate_bias;
};

// The weight of `input` in `output`. The dilated pass reads the local pass's results from `begin` up to `end`.
template <class Shape>
DEVICE float compute_band_entry(Values local, Values dilated, int channel, int output, int input, int begin, int end) {
  const int first_position = output - Shape::kDilatedRadius, tap_offset = input + Shape::kRadius - first_position;
  if (tap_offset < 0) return 0;
  float entry = 0;
  UNROLL(term, ceil_div(Shape::kSize, Shape::kDilation)) {
    const int tap = tap_offset / Shape::kDilation - term, local_tap = tap_offset - tap * Shape::kDilation;
    const int position = first_position + tap * Shape::kDilation;
    if (is_within(tap, Shape::kDilatedSize) && local_tap < Shape::kSize && position >= begin && position < end) {
      entry += dilated[channel * Shape::kDilatedSize + tap] * local[channel * Shape::kSize + local_tap];
    }
  }
  return entry;
}

// The sum of taps[tap] * get_value(position) over a pass's taps that lie inside the image.
template <int kSize, int kDilation, class Function>
DEVICE float sum_taps_inside(Values taps, int channel, int center, int length, Function get_value) {
  float sum = 0;
  UNROLL(tap, kSize) {
    const int position = center + (tap - kSize / 2) * kDilation;
    if (is_within(position, length)) sum += taps[channel * kSize + tap] * get_value(position);
  }
  return sum;
}

template <class Shape>
DEVICE void pack_separable(Scheduler& scheduler, SeparableWeights* weights, const SeparableParameters& layers,
                           int channel_count, const Size& size) {
  constexpr int kFragments = 2 * kTileClasses * Shape::kSteps;
  scheduler.for_each(channel_count * kFragments * 32, [&](int item) {
    const int channel = item / 32 / kFragments, fragment = item / 32 % kFragments, step = fragment % Shape::kSteps;
    const int tile_class = fragment / Shape::kSteps % kTileClasses, axis = fragment / Shape::kSteps / kTileClasses;
    const int length = axis == 0 ? size.width : size.height;
    const Values local = axis == 0 ? layers.local_h.weight : layers.local_v.weight;
    const Values dilated = axis == 0 ? layers.dilated_h.weight : layers.dilated_v.weight;
    // The image's borders, from the tile's first pixel.
    const int begin = tile_class == kFirstTile ? 0 : -16;
    const int end = tile_class == kFirstTile ? length : (length - 1) % 16 + 1 + 16 * (kLastTile - tile_class);
    weights[channel].bands[axis][tile_class][step][get_lane()] = gather_fragment([&](int row, int column) {
      return compute_band_entry<Shape>(local, dilated, channel, row, 16 * step + column - Shape::kMargin, begin, end);
    });
  });

  scheduler.for_each(channel_count * kBiasEntries, [&](int item) {
    const int channel = item / kBiasEntries, index = item % kBiasEntries;
    const auto get_one = [](int) { return 1.f; };
    const auto sum_dilated = [&](const Layer& layer, int length, auto get_value) {
      const int position = index <= kBiasMargin ? index : index + maximum(length - kBiasEntries, 0);
      return sum_taps_inside<Shape::kDilatedSize, Shape::kDilation>(layer.weight, channel, position, length, get_value);
    };
    const auto get_local_bias = [&](int y) {
      const float taps = sum_taps_inside<Shape::kSize, 1>(layers.local_v.weight, channel, y, size.height, get_one);
      return layers.local_h.bias[channel] * taps + layers.local_v.bias[channel];
    };
    weights[channel].column_terms[index] = sum_dilated(layers.dilated_h, size.width, get_one);
    weights[channel].row_terms[index] = {
        sum_dilated(layers.dilated_v, size.height, get_local_bias),
        layers.dilated_h.bias[channel] * sum_dilated(layers.dilated_v, size.height, get_one) +
            layers.dilated_v.bias[channel]};
  });
}

template <int kSize>
DEVICE void pack_gate(Scheduler& scheduler, SeparableWeights* weights, const Layer& layer, int channel_count) {
  scheduler.for_each(channel_count * kSize * 32, [&](int item) {
    const int channel = item / 32 / kSize, row = item / 32 % kSize;
    weights[channel].gate[row][get_lane()] = gather_window([&](int matrix, int input, int output) {
      const int tap = 8 * (matrix - 1) + input - output + kSize / 2;
      return is_within(tap, kSize) ? layer.weight[(channel * kSize + row) * kSize + tap] : 0.f;
    });
    if (row == 0 && get_lane() == 0) weights[channel].gate_bias = layer.bias[channel];
  });
}

// One channel's inputs in shared memory, as [x / 8][y][x % 8], so that any eight rows are one ldmatrix without bank
// conflicts. The extra row does the same for stores along x.
template <int kRows, int kColumns>
struct Plane {
  static constexpr int kOctetBytes = 16 * (kRows + 1), kBytes = kColumns / 8 * kOctetBytes;
  char* data;
  DEVICE char* get_address(int row, int column) const {
    return data + (column >> 3) * kOctetBytes + 16 * row + 2 * (column & 7);
  }
};

// A warp's walk down 16 columns of one channel. `x` is their position in the image, and `column` that of their first
// input in a Plane.
template <class Shape>
class SeparableColumns {
 public:
  static constexpr int kSteps = Shape::kSteps;

  // Takes the next 16 rows of inputs, from `row` on. A tile's result is ready after kSteps of these.
  template <class Inputs>
  DEVICE void push_rows(const SeparableWeights& weights, const Size& size, int x, const Inputs& plane, int row,
                        int column) {
    const int lane = get_lane();
    const char* const address =
        make_opaque(plane.get_address(lane / 16 * 8 + lane % 8, column + lane / 8 % 2 * 8)) + 16 * row;
    const auto& bands = weights.bands[0][get_tile_class(x, size.width)];
    float4 sums[2] = {};
    UNROLL(step, kSteps) {
      const uint4 band = load_read_only(&bands[step][lane]);
      const uint4 inputs = load_matrices(address + 2 * step * plane.kOctetBytes);
      UNROLL(half, 2) sums[half] = multiply_k16(band, get_half(inputs, half), sums[half]);
    }
    UNROLL(step, kSteps - 1) filtered_[step] = filtered_[step + 1];
    const uint4 rounded = round_to_fragment(sums);
    filtered_[kSteps - 1] = {rounded.x, rounded.z, rounded.y, rounded.w};
  }

  // The tile at (y, x), as a fragment of rows by columns.
  DEVICE uint4 compute_tile(const SeparableWeights& weights, const Size& size, int y, int x) const {
    float2 rows[2];
    UNROLL(half, 2)
    rows[half] = load_read_only(&weights.row_terms[get_bias_index(y + 8 * half + get_quad(), size.height)]);
    float4 sums[2];
    UNROLL(half, 2) {
      const int first = x + 8 * half + 2 * get_quad_lane();
      const float a = load_read_only(&weights.column_terms[get_bias_index(first, size.width)]);
      const float b = load_read_only(&weights.column_terms[get_bias_index(first + 1, size.width)]);
      sums[half] = {rows[0].x * a + rows[0].y, rows[0].x * b + rows[0].y, rows[1].x * a + rows[1].y,
                    rows[1].x * b + rows[1].y};
    }
    const auto& bands = weights.bands[1][get_tile_class(y, size.height)];
    UNROLL(step, kSteps) {
      const uint4 band = load_read_only(&bands[step][get_lane()]);
      UNROLL(half, 2) sums[half] = multiply_k16(band, get_half(filtered_[step], half), sums[half]);
    }
    return round_to_fragment(sums);
  }

 private:
  uint4 filtered_[kSteps] = {};
};

// The square kernel's tile whose first pixel is at (row, column) of `plane`.
template <int kSize, class Inputs>
DEVICE uint4 compute_gate_tile(const SeparableWeights& weights, const Inputs& plane, int row, int column) {
  const float bias = load_read_only(&weights.gate_bias);
  float4 sums[2] = {{bias, bias, bias, bias}, {bias, bias, bias, bias}};
  const char* const address =
      make_opaque(plane.get_address(get_lane() % 16, column - 8 + get_lane() / 16 * 8)) + 16 * (row - kSize / 2);
  UNROLL(tap, kSize) {
    accumulate_window(sums[0], sums[1], load_matrices(address + 16 * tap),
                      load_matrices(address + 16 * tap + 2 * plane.kOctetBytes),
                      load_read_only(&weights.gate[tap][get_lane()]));
  }
  return round_to_fragment(sums);
}

// Stores the tile at (y, x) in one channel of a contiguous (N, C, H, W) tensor.
DEVICE void store_tile(const Tensor<Element>& out, const Size& size, int channel, int y, int x, uint4 tile) {
  Element* const origin = out.offset_to(y + get_quad(), x).data + channel * out.channel_stride;
  const int remaining = int(size.width) - x, lane = get_quad_lane();
  UNROLL(half, 2) {
    const u32 left = half == 0 ? tile.x : tile.y, right = half == 0 ? tile.z : tile.w;
    Element* const row = origin + 8 * half * out.row_stride;
    const bool has_row = y + get_quad() + 8 * half < int(size.height);
    if (size.width % 4 == 0) {
      // Adjacent lanes exchange a pair, so that one instruction writes whole sectors.
      const u32 received = shuffle_xor(lane % 2 ? left : right, 1);
      const int column = lane % 2 * 8 + lane / 2 * 4;
      if (has_row && column < remaining) {
        store_words(reinterpret_cast<uint2*>(row + column), lane % 2 ? uint2{received, right} : uint2{left, received});
      }
    } else {
      UNROLL(index, 4) {
        const int column = index / 2 * 8 + 2 * lane + index % 2;
        if (has_row && column < remaining) row[column] = {u16((index < 2 ? left : right) >> index % 2 * 16)};
      }
    }
  }
}

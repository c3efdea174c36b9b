// What the kernels that pack weights share. They run on every call and read the parameters where PyTorch keeps them,
// so no write to a weight can be missed.
#pragma once

#include "primitives/geometry.cuh"

using Parameter = PARAMETER;

// A contiguous parameter.
struct Values {
  const Parameter* data;
  DEVICE float operator[](int index) const { return load_as_float(data + index); }
};

// Structs of these mirror a module's tree, so that a state-dict key names a member.
struct Layer {
  Values weight, bias;
};

constexpr int kPackThreads = 256;

// Assigns runs of kPackThreads items to the blocks in turn, so that all layers are packed at once on a grid of any
// size.
class Scheduler {
 public:
  template <class Function>
  DEVICE void for_each(int item_count, Function pack_item) {
    const int run_count = ceil_div(item_count, kPackThreads);
    _Pragma("unroll 1") for (; next_run_ < run_count; next_run_ += gridDim.x) {
      const int item = next_run_ * kPackThreads + get_thread();
      if (item < item_count) pack_item(item);
    }
    next_run_ -= run_count;
  }

 private:
  int next_run_ = blockIdx.x;
};

// This lane's A operand of the 16 x 16 matrix get_entry(row, column).
template <class Function>
DEVICE uint4 gather_fragment(Function get_entry) {
  const auto gather_pair = [&](int row, int column) {
    return pack(get_entry(row, column), get_entry(row, column + 1));
  };
  const int row = get_quad(), column = 2 * get_quad_lane();
  return {gather_pair(row, column), gather_pair(row + 8, column), gather_pair(row, column + 8),
          gather_pair(row + 8, column + 8)};
}

// This lane's `taps` for accumulate_window, from three 8 x 8 matrices get_entry(tap, input, output).
template <class Function>
DEVICE uint4 gather_window(Function get_entry) {
  const int input = 2 * get_quad_lane(), output = get_quad();
  u32 taps[3];
  UNROLL(tap, 3) taps[tap] = pack(get_entry(tap, input, output), get_entry(tap, input + 1, output));
  return {taps[0], taps[1], taps[1], taps[2]};
}

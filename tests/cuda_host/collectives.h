// The warp-wide instructions. Each lane stores its operands, and the last one computes the results of all.
#pragma once

#include "arithmetic.h"
#include "memory.h"
#include "scheduler.h"

namespace emulator {

void sync_warp(int line) {
  run_collective({"sync_warp", line}, [] {});
}

unsigned shuffle_xor(unsigned value, int lane_mask, int line) {
  static unsigned operands[kWarpSize], published[kWarpSize];
  if (lane_mask < 0 || lane_mask >= kWarpSize) fail("expected shuffle_xor's lane_mask from 0 to 31, got %d", lane_mask);
  const int lane = get_lane();
  operands[lane] = value;
  run_collective({"shuffle_xor", line}, [] { memcpy(published, operands, sizeof published); });
  return published[lane ^ lane_mask];
}

// A matrix takes as many wavefronts as the most distinct rows that it has in one group of four banks.
inline int count_wavefronts(const char* const* rows) {
  int row_counts[8] = {}, wavefront_count = 1;
  for (int row = 0; row < 8; ++row) {
    int& row_count = row_counts[uintptr_t(rows[row]) / 16 % 8];
    bool is_broadcast = false;
    for (int other = 0; row_count && other < row; ++other) is_broadcast |= rows[other] == rows[row];
    if (!is_broadcast && ++row_count > wavefront_count) wavefront_count = row_count;
  }
  return wavefront_count;
}

uint4 load_matrices(const char* row, bool is_transposed, int line) {
  static const char* rows[kWarpSize];
  static unsigned short matrices[4][8][8];
  check_shared("load_matrices row", row, 16);
  const int lane = get_lane();
  rows[lane] = row;
  run_collective({"load_matrices", line}, [] {
    for (int index = 0; index < kWarpSize; ++index) memcpy(matrices[index / 8][index % 8], rows[index], 16);
    launch->matrix_load_count += 4;
    for (int matrix = 0; matrix < 4; ++matrix) launch->matrix_wavefront_count += count_wavefronts(rows + 8 * matrix);
  });
  const int group = lane / 4, pair = lane % 4 * 2;
  const auto get_register = [&](const unsigned short (&matrix)[8][8]) {
    return is_transposed ? matrix[pair][group] | unsigned(matrix[pair + 1][group]) << 16
                         : matrix[group][pair] | unsigned(matrix[group][pair + 1]) << 16;
  };
  return {get_register(matrices[0]), get_register(matrices[1]), get_register(matrices[2]), get_register(matrices[3])};
}

using Floats = float __attribute__((vector_size(32)));

template <bool kIsBFloat16, int kCount>
inline void convert_to_floats(const void* elements, float* values) {
  using Elements = unsigned short __attribute__((vector_size(16)));
  using Words = unsigned __attribute__((vector_size(32)));
  for (int first = 0; first < kCount; first += 8) {
    Elements bits;
    Floats converted;
    memcpy(&bits, static_cast<const unsigned short*>(elements) + first, sizeof bits);
    if constexpr (kIsBFloat16) {
      converted = Floats(__builtin_convertvector(bits, Words) << 16);
    } else {
#ifdef __F16C__
      converted = __builtin_ia32_vcvtph2ps256((short __attribute__((vector_size(16))))bits);
#else
      for (int index = 0; index < 8; ++index) converted[index] = Arithmetic<false>::to_float(bits[index]);
#endif
    }
    memcpy(values + first, &converted, sizeof converted);
  }
}

// mma.m16n8k8 and m16n8k16. With g = lane / 4 and p = lane % 4 * 2, a lane's registers hold the pairs
// a[g + 8 * (i % 2)][p + 8 * (i / 2) ...], b[p + 8 * i ...][g] and c[g + 8 * i][p ...].
template <bool kIsBFloat16, class FragmentA, class FragmentB>
inline float4 multiply_fragments(Site site, FragmentA a, FragmentB b, float4 c) {
  constexpr int kSteps = sizeof(FragmentB) / 4;  // of 8 along k
  static FragmentA a_operands[kWarpSize];
  static FragmentB b_operands[kWarpSize];
  static Floats products[16];
  const int lane = get_lane();
  a_operands[lane] = a, b_operands[lane] = b;
  run_collective(site, [] {
    float a_values[8][4][kSteps][2][2], b_values[8][4][kSteps][2];
    convert_to_floats<kIsBFloat16, 128 * kSteps>(a_operands, &a_values[0][0][0][0][0]);
    convert_to_floats<kIsBFloat16, 64 * kSteps>(b_operands, &b_values[0][0][0][0]);
    for (Floats& row : products) row = Floats{};
    for (int step = 0; step < kSteps; ++step)
      for (int pair = 0; pair < 4; ++pair) {
        Floats even, odd;
#pragma GCC unroll 8
        for (int column = 0; column < 8; ++column)
          even[column] = b_values[column][pair][step][0], odd[column] = b_values[column][pair][step][1];
#pragma GCC unroll 16
        for (int row = 0; row < 16; ++row) {
          const float* factors = a_values[row % 8][pair][step][row / 8];
          products[row] += factors[0] * even + factors[1] * odd;
        }
      }
  });
  const Floats &upper = products[lane / 4], &lower = products[lane / 4 + 8];
  const int column = lane % 4 * 2;
  return {c.x + upper[column], c.y + upper[column + 1], c.z + lower[column], c.w + lower[column + 1]};
}

template <bool kIsBFloat16>
float4 Arithmetic<kIsBFloat16>::multiply_k16(uint4 a, uint2 b, float4 c, int line) {
  return multiply_fragments<kIsBFloat16>({"multiply_k16", line}, a, b, c);
}

template <bool kIsBFloat16>
float4 Arithmetic<kIsBFloat16>::multiply_k8(uint2 a, unsigned b, float4 c, int line) {
  return multiply_fragments<kIsBFloat16>({"multiply_k8", line}, a, b, c);
}

template struct Arithmetic<false>;
template struct Arithmetic<true>;

}  // namespace emulator

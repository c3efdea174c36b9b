// One vector type for every instruction set, written with the GCC and Clang vector extensions.
//
// The build defines SRK_ISA, which selects the vector width and the register tile and is the namespace of all code for
// that instruction set. Intrinsics are optional fast paths, so each instruction set's code builds and runs on any CPU.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "runtime/kernel_context.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define SRK_ALWAYS_INLINE __attribute__((always_inline))
#define SRK_INLINE inline SRK_ALWAYS_INLINE
#define SRK_NOINLINE __attribute__((noinline))
#define SRK_UNROLL _Pragma("GCC unroll 32")

namespace srk::SRK_ISA {

enum class InstructionSet { avx2, avx512, neon };
constexpr InstructionSet kInstructionSet = InstructionSet::SRK_ISA;

constexpr int kLanes = kInstructionSet == InstructionSet::avx512 ? 16 : kInstructionSet == InstructionSet::avx2 ? 8 : 4;
// Vectors across a register tile. AVX2 has 16 registers and the others 32.
constexpr int kTileVectors = kInstructionSet == InstructionSet::avx2 ? 2 : 4;

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef std::int32_t IntVec __attribute__((vector_size(4 * kLanes)));
typedef float UnalignedVec __attribute__((vector_size(4 * kLanes), aligned(4)));

constexpr Index min(Index a, Index b) { return a < b ? a : b; }
constexpr Index max(Index a, Index b) { return a > b ? a : b; }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

SRK_INLINE Vec splat(float value) { return value - Vec{}; }
SRK_INLINE Vec load(const float* src) { return *reinterpret_cast<const UnalignedVec*>(src); }
SRK_INLINE void store(float* dst, Vec v) { *reinterpret_cast<UnalignedVec*>(dst) = v; }

// Prevents the compiler from reloading `v` for each use.
SRK_INLINE Vec pin_to_register(Vec v) {
#if defined(__AVX512F__)
  asm("" : "+v"(v));
#elif defined(__AVX2__)
  if constexpr (sizeof(Vec) <= 32) asm("" : "+x"(v));
#endif
  return v;
}

SRK_INLINE IntVec create_lane_mask(Index count) {
  IntVec lane;
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  return lane < static_cast<int>(count);
}

SRK_INLINE Vec zero_tail_lanes(Vec v, Index count) {
  return count >= kLanes ? v : (Vec)((IntVec)v & create_lane_mask(count));
}

// This load and store access at most `count` values, for the row ends of unpadded tensors. Other lanes load as 0.
// AddressSanitizer does not check masked moves, so sanitized builds use the scalar loop, as NEON does.
template <class V = Vec>
SRK_INLINE V load(const float* src, Index count) {
  if (__builtin_expect(count >= kLanes, 1)) return load(src);
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64 && !kIsSanitized) return _mm512_maskz_loadu_ps((1 << max(count, 0)) - 1, src);
#endif
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32 && !kIsSanitized) return _mm256_maskload_ps(src, (__m256i)(V)create_lane_mask(count));
#endif
  float lanes[kLanes] = {};
  for (int i = 0; i < count; ++i) lanes[i] = src[i];
  return load(lanes);
}

template <class V>
SRK_INLINE void store(float* dst, V v, Index count) {
  if (__builtin_expect(count >= kLanes, 1)) return store(dst, v);
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64 && !kIsSanitized) return _mm512_mask_storeu_ps(dst, (1 << max(count, 0)) - 1, v);
#endif
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32 && !kIsSanitized)
    return _mm256_maskstore_ps(dst, (__m256i)(V)create_lane_mask(count), v);
#endif
  for (int i = 0; i < count; ++i) dst[i] = v[i];
}

// Calls body(x, count) for each vector of a row. `count` is the constant kLanes for all but a last, partial one.
template <class Body>
SRK_INLINE void for_each_vector(Index width, const Body& body) {
  Index x = 0;
  for (; x + kLanes <= width; x += kLanes) body(x, kLanes);
  if (x < width) body(x, width - x);
}

// Copies `length` values, and pads the last vector of `dst` with zeros.
SRK_INLINE void copy_row_padded(const float* src, Index length, float* dst) {
  for_each_vector(length, [=](Index x, Index count) { store(dst + x, load(src + x, count)); });
}

// Copies exactly `length` values. The last vector overlaps the one before it, as masked stores are slow on AMD's CPUs.
SRK_INLINE void copy_floats(const float* src, Index length, float* dst) {
  if (length < kLanes) return store(dst, load(src, length), length);
  for (Index x = 0; x < length - kLanes; x += kLanes) store(dst + x, pin_to_register(load(src + x)));
  store(dst + length - kLanes, load(src + length - kLanes));
}

// Calls body(std::integral_constant<int, min(n, Max)>), for n >= 1.
template <int Max, class Body>
SRK_INLINE void dispatch_constant(Index n, const Body& body) {
  if constexpr (Max > 1) {
    if (n < Max) return dispatch_constant<Max - 1>(n, body);
  }
  body(std::integral_constant<int, Max>());
}

// Both clamps propagate a NaN in `v`.
SRK_INLINE Vec clamp_min(Vec v, float bound) { return splat(bound) > v ? splat(bound) : v; }
SRK_INLINE Vec clamp_max(Vec v, float bound) { return splat(bound) < v ? splat(bound) : v; }

SRK_INLINE Vec abs(Vec v) { return (Vec)((IntVec)v & 0x7fffffff); }

SRK_INLINE Vec sqrt(Vec v) {
  Vec root;
  for (int i = 0; i < kLanes; ++i) root[i] = __builtin_sqrtf(v[i]);
  return root;
}

// Interleaves blocks of BlockLanes lanes from the lower or upper `Half` of each group of GroupLanes lanes.
template <int BlockLanes, int GroupLanes, int Half, int... Lane>
SRK_INLINE Vec zip(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
  constexpr auto get_source_lane = [](int lane) {
    const int block = lane % GroupLanes / BlockLanes;
    return lane / GroupLanes * GroupLanes + Half * GroupLanes / 2 + block / 2 * BlockLanes + lane % BlockLanes +
           block % 2 * kLanes;
  };
#ifdef __clang__
  return __builtin_shufflevector(a, b, get_source_lane(Lane)...);
#else
  return __builtin_shuffle(a, b, IntVec{get_source_lane(Lane)...});
#endif
}

// Transposes the blocks within each group of lanes, among vectors whose indices are BlockLanes apart.
template <int BlockLanes, int GroupLanes>
SRK_INLINE void transpose_lane_blocks(Vec* vectors) {
  constexpr int kBlockCount = GroupLanes / BlockLanes;
  constexpr auto kLaneIndices = std::make_integer_sequence<int, kLanes>();
  SRK_UNROLL
  for (int merged_count = 1; merged_count < kBlockCount; merged_count *= 2) {
    Vec zipped[kBlockCount];
    SRK_UNROLL
    for (int i = 0; i < kBlockCount / 2; ++i) {
      const Vec a = vectors[i * BlockLanes], b = vectors[(i + kBlockCount / 2) * BlockLanes];
      zipped[2 * i] = zip<BlockLanes, GroupLanes, 0>(a, b, kLaneIndices);
      zipped[2 * i + 1] = zip<BlockLanes, GroupLanes, 1>(a, b, kLaneIndices);
    }
    SRK_UNROLL
    for (int i = 0; i < kBlockCount; ++i) vectors[i * BlockLanes] = zipped[i];
  }
}

// Transposes kLanes vectors in place: first each 4 x 4 block, with cheap shuffles, and then the matrix of blocks.
SRK_INLINE void transpose(Vec* square) {
  SRK_UNROLL
  for (int i = 0; i < kLanes; i += 4) transpose_lane_blocks<1, 4>(square + i);
  SRK_UNROLL
  for (int i = 0; i < 4; ++i) transpose_lane_blocks<4, kLanes>(square + i);
}

SRK_INLINE float sum_lanes(Vec v) {
  typedef float Quad __attribute__((vector_size(16)));
  Quad quads[kLanes / 4];
  std::memcpy(quads, &v, sizeof v);
  Quad total = quads[0];
  for (int i = 1; i < kLanes / 4; ++i) total += quads[i];
  return (total[0] + total[2]) + (total[1] + total[3]);
}

// Returns the sum of term(x, count) over `length` pixels. Lanes from `count` on are masked.
template <class Term>
SRK_INLINE double sum_terms(Index length, const Term& term) {
  constexpr Index kBlockSize = 32 * kLanes;
  double total = 0;
  for (Index begin = 0; begin < length; begin += kBlockSize) {
    Vec sum = {};
    for_each_vector(min(kBlockSize, length - begin),
                    [&](Index x, Index n) { sum += zero_tail_lanes(term(begin + x, n), n); });
    total += sum_lanes(sum);
  }
  return total;
}

}  // namespace srk::SRK_ISA

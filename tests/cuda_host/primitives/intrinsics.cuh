// The host twin of csrc/cuda/primitives/intrinsics.cuh, which documents each function. It includes no standard header,
// because every kernel variant parses it.
#pragma once

#include "emulator.h"
#include "primitives/types.cuh"

#define DEVICE inline

// The module's exports, which Python reads through `kernel_module`.
inline const emulator::Export* last_export = nullptr;
#define EXPORT(name, value)     \
  const long long name = value; \
  static const emulator::Export export_##name(#name, name, last_export)

// From the linker: the bounds of this shared library.
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];
#define KERNEL(threads, bytes)                                                                   \
  EXPORT(thread_count, threads);                                                                             \
  EXPORT(shared_bytes, bytes);                                                                               \
  static void KERNEL_NAME(const Arguments& arguments);                                                       \
  extern "C" __attribute__((visibility("default"))) const emulator::Module kernel_module = {                 \
      &last_export, [](const void* arguments) { KERNEL_NAME(*static_cast<const Arguments*>(arguments)); },   \
      {__ehdr_start, _end}};                                                                                 \
  static void KERNEL_NAME(const Arguments& arguments)

#define COUNT_POINT(index) emulator::count_point(index)

#define threadIdx emulator::builtins.thread_index
#define blockIdx emulator::builtins.block_index
#define gridDim emulator::builtins.grid_size
#define shared_memory emulator::builtins.shared_address

using emulator::__byte_perm;
inline u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
inline float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }

// All lanes of a warp must reach a collective from the same source `line`.
#define CALL_SITE int line = __builtin_LINE()

DEVICE void sync_block(CALL_SITE) { emulator::sync_block(line); }
DEVICE void sync_warp(CALL_SITE) { emulator::sync_warp(line); }
DEVICE u32 shuffle_xor(u32 value, int lane_mask, CALL_SITE) { return emulator::shuffle_xor(value, lane_mask, line); }
DEVICE float shuffle_xor(float value, int lane_mask, CALL_SITE) {
  return __uint_as_float(emulator::shuffle_xor(__float_as_uint(value), lane_mask, line));
}

DEVICE float to_float(float value) { return value; }
DEVICE float to_float(BFloat16 value) { return __builtin_bit_cast(float, u32(value.bits) << 16); }
DEVICE float to_float(Float16 value) { return emulator::Arithmetic<false>::to_float(value.bits); }

DEVICE u32 pack(float low, float high) { return emulator::Arithmetic<kIsBFloat16>::pack(low, high); }
DEVICE u32 multiply_pairs(u32 a, u32 b) { return emulator::Arithmetic<kIsBFloat16>::multiply_pairs(a, b); }

using emulator::maximum, emulator::minimum;
using emulator::reciprocal_approx, emulator::rsqrt_approx, emulator::tanh_approx;

DEVICE float4 multiply_k16(uint4 a, uint2 b, float4 c, CALL_SITE) {
  return emulator::Arithmetic<kIsBFloat16>::multiply_k16(a, b, c, line);
}
DEVICE float4 multiply_k8(uint2 a, u32 b, float4 c, CALL_SITE) {
  return emulator::Arithmetic<kIsBFloat16>::multiply_k8(a, b, c, line);
}

template <bool kTransposed = false>
DEVICE uint4 load_matrices(const char* row, CALL_SITE) {
  return emulator::load_matrices(row, kTransposed, line);
}

template <int kBytes>
DEVICE void copy_async(char* target, const void* source, int source_bytes) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
  emulator::copy_async(target, source, kBytes, source_bytes);
}

using emulator::wait_for_copies;

template <class T>
DEVICE T load_read_only(const T* address) {
  emulator::check_read_only_load(address, sizeof(T));
  return *address;
}

template <class T>
DEVICE void store_words(T* address, T words) {
  *address = words;
}

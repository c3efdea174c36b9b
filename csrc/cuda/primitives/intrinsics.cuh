// Every PTX instruction and CUDA built-in that the kernels use. No CUDA header is included, so NVRTC alone compiles
// them. tests/cuda_host has a header of the same path that implements these functions for the host.
//
// ELEMENT, Float16 or BFloat16, is the type of activations and of matrix operands.
#pragma once

#include "primitives/types.cuh"

#define DEVICE __device__ __forceinline__

// A compile-time value that Python reads from the compiled module.
#define EXPORT(name, value) extern "C" __device__ const long long name = (value)

// Given a register budget, ptxas hoists loads until it is used up. So there is one only if the first attempt spilled.
#ifdef REGISTER_COUNT
#define LAUNCH_BOUNDS(threads) \
  __launch_bounds__(threads, REGISTER_COUNT*(threads) > 65536 ? 1 : 65536 / (REGISTER_COUNT * (threads)))
#else
#define LAUNCH_BOUNDS(threads) __launch_bounds__(threads)
#endif

// The module's one entry point. Its body follows, and reads `arguments`.
#define KERNEL(threads, bytes)   \
  EXPORT(thread_count, threads); \
  EXPORT(shared_bytes, bytes);   \
  extern "C" __global__ LAUNCH_BOUNDS(threads) void KERNEL_NAME(const __grid_constant__ Arguments arguments)

// Marks the start of a loop body or a branch, whose SASS instructions are weighted by how often the emulator reaches
// it. `index` is from 1 to 15.
#ifdef COUNT_INSTRUCTIONS
#define COUNT_POINT(index) asm volatile("pmevent %0;" ::"n"(index))
#else
#define COUNT_POINT(index)
#endif

extern __shared__ __align__(128) char shared_memory[];

DEVICE void sync_block() { __syncthreads(); }
DEVICE void sync_warp() { __syncwarp(); }
DEVICE u32 shuffle_xor(u32 value, int lane_mask) { return __shfl_xor_sync(~0u, value, lane_mask); }
DEVICE float shuffle_xor(float value, int lane_mask) { return __shfl_xor_sync(~0u, value, lane_mask); }

DEVICE float to_float(float value) { return value; }
DEVICE float to_float(BFloat16 value) { return __uint_as_float(u32(value.bits) << 16); }
DEVICE float to_float(Float16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

// Rounds two values to Element. `low` is at the lower address.
DEVICE u32 pack(float low, float high) {
  u32 result;
  if constexpr (kIsBFloat16)
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  else
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}

// The products of two pairs of Elements. sm_80 has no mul.bf16x2, so negative zeros are added.
DEVICE u32 multiply_pairs(u32 a, u32 b) {
  u32 result;
  if constexpr (kIsBFloat16)
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(0x80008000u));
  else
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}

DEVICE float minimum(float a, float b) { return fminf(a, b); }  // ignores a NaN
DEVICE float maximum(float a, float b) { return fmaxf(a, b); }

// The relative error is at most 2^-11.
DEVICE float tanh_approx(float value) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(value));
  return value;
}
DEVICE float rsqrt_approx(float value) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
DEVICE float reciprocal_approx(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// The matrix instructions are volatile, so that none is moved into a branch that only some lanes take.

// a (16 x 16) @ b (16 x 8) + c, in the fragment layouts of the PTX manual's mma.m16n8k16.
DEVICE float4 multiply_k16(uint4 a, uint2 b, float4 c) {
  float4 d;
#define MMA(type)                                                                    \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                \
               ".f32 "                                                               \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};" \
               : "=f"(d.x), "=f"(d.y), "=f"(d.z), "=f"(d.w)                          \
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "f"(c.x), "f"(c.y), "f"(c.z), "f"(c.w))
  if constexpr (kIsBFloat16)
    MMA("bf16");
  else
    MMA("f16");
#undef MMA
  return d;
}

// a (16 x 8) @ b (8 x 8) + c, as mma.m16n8k8.
DEVICE float4 multiply_k8(uint2 a, u32 b, float4 c) {
  float4 d;
#define MMA(type)                                                          \
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32." type "." type       \
               ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %8, %9, %10};" \
               : "=f"(d.x), "=f"(d.y), "=f"(d.z), "=f"(d.w)                \
               : "r"(a.x), "r"(a.y), "r"(b), "f"(c.x), "f"(c.y), "f"(c.z), "f"(c.w))
  if constexpr (kIsBFloat16)
    MMA("bf16");
  else
    MMA("f16");
#undef MMA
  return d;
}

// ldmatrix.x4: lanes 8i to 8i + 7 give the shared-memory addresses of matrix i's 16-byte rows.
template <bool kTransposed = false>
DEVICE uint4 load_matrices(const char* row) {
  uint4 result;
#define LOAD(suffix)                                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(result.x), "=r"(result.y), "=r"(result.z), "=r"(result.w)             \
               : "r"(u32(__cvta_generic_to_shared(row)))                                    \
               : "memory")
  if constexpr (kTransposed)
    LOAD(".trans");
  else
    LOAD("");
#undef LOAD
  return result;
}

// Starts a copy of `source_bytes` from global to shared memory, padded with zeros to kBytes: 4, 8 or 16. Both addresses
// are multiples of kBytes. With `source_bytes` 0, `source` is not read. Copies of 16 bytes bypass L1.
template <int kBytes>
DEVICE void copy_async(char* target, const void* source, int source_bytes) {
  const u32 address = __cvta_generic_to_shared(target);
  if constexpr (kBytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source), "r"(source_bytes)
                 : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(source), "n"(kBytes),
                 "r"(source_bytes)
                 : "memory");
}

// Waits for this thread's copies.
DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Reads global memory that no thread of this launch writes. T is u16, u32, float, or a vector of u32 or float.
template <class T>
DEVICE T load_read_only(const T* address) {
  if constexpr (sizeof(T) == 16) {
    // Volatile, or the weights that two passes share would stay in registers between them.
    uint4 bits;
    asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(address));
    return reinterpret_cast<const T&>(bits);
  } else {
    return __ldg(address);
  }
}

// One store to global memory. The compiler may split a plain assignment whose words come from several expressions.
DEVICE void store_words(uint2* address, uint2 words) {
  asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(address), "r"(words.x), "r"(words.y));
}
DEVICE void store_words(uint4* address, uint4 words) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words.x), "r"(words.y), "r"(words.z),
               "r"(words.w));
}

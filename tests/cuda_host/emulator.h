// What a kernel that is compiled for the host calls in the emulator's shared library.
#pragma once

struct alignas(8) uint2 {
  unsigned x, y;
};
struct uint3 {
  unsigned x, y, z;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

#pragma GCC visibility push(default)
namespace emulator {

struct Range {
  const char *begin, *end;
};

// A node of a module's linked list of EXPORT values.
struct Export {
  Export(const char* name, long long value, const Export*& last);
  const char* name;
  long long value;
  const Export* previous;
};

struct Module {
  const Export* const* last_export;
  void (*run_thread)(const void* arguments);
  Range image;  // its code and constants
};

struct Builtins {
  uint3 thread_index, block_index, grid_size;
  char* shared_address;
};
extern Builtins builtins;

void count_point(int index);

void sync_block(int line);
void sync_warp(int line);
unsigned shuffle_xor(unsigned value, int lane_mask, int line);
uint4 load_matrices(const char* row, bool is_transposed, int line);

void copy_async(char* target, const void* source, int byte_count, int source_bytes);
void wait_for_copies();
void check_read_only_load(const void* address, int byte_count);

template <bool kIsBFloat16>
struct Arithmetic {
  static float to_float(unsigned short bits);
  static unsigned pack(float low, float high);
  static unsigned multiply_pairs(unsigned a, unsigned b);
  static float4 multiply_k16(uint4 a, uint2 b, float4 c, int line);
  static float4 multiply_k8(uint2 a, unsigned b, float4 c, int line);
};

unsigned __byte_perm(unsigned low, unsigned high, unsigned selector);
float minimum(float a, float b);
float maximum(float a, float b);
float tanh_approx(float value);
float rsqrt_approx(float value);
float reciprocal_approx(float value);

}  // namespace emulator
#pragma GCC visibility pop

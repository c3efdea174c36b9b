// Shared memory, asynchronous copies, and the bounds and alignment checks of the intrinsics.
#pragma once

#include <stdint.h>
#include <string.h>

#include <vector>

#include "launch.h"

namespace emulator {

constexpr char kPoison = char(0xff);  // a NaN in every floating-point type
constexpr int kSharedRedZoneBytes = 64 << 10, kMaxSharedBytes = 99 << 10;

alignas(128) inline char shared_storage[kMaxSharedBytes + 2 * kSharedRedZoneBytes];

struct PendingCopy {
  char* target;
  const void* source;
  int byte_count, source_bytes;
};
inline std::vector<PendingCopy> pending_copies[kMaxThreads];

inline bool contains(Range range, const void* address, long byte_count) {
  const uintptr_t begin = uintptr_t(address), end = uintptr_t(range.end);
  return begin >= uintptr_t(range.begin) && begin <= end && uintptr_t(byte_count) <= end - begin;
}

inline bool is_shared(const void* address, long byte_count) {
  return contains({builtins.shared_address, builtins.shared_address + launch->shared_bytes}, address, byte_count);
}

inline Range last_global_range;

inline bool is_global(const void* address, long byte_count) {
  if (contains(last_global_range, address, byte_count)) return true;
  for (long low = 0, high = launch->global_range_count; low < high;) {
    const long middle = (low + high) / 2;
    last_global_range = launch->global_ranges[middle];
    if (address < last_global_range.begin) high = middle;
    else if (address >= last_global_range.end) low = middle + 1;
    else return contains(last_global_range, address, byte_count);
  }
  return false;
}

inline void check_alignment(const char* operation, const void* address, int alignment) {
  if (uintptr_t(address) & (alignment - 1))
    fail("misaligned %s: address %p is not a multiple of %d", operation, address, alignment);
}

inline void check_shared(const char* operation, const char* address, int byte_count) {
  check_alignment(operation, address, byte_count);
  if (!is_shared(address, byte_count))
    fail("out-of-bounds %s: %d bytes at offset %ld of shared_bytes=%lld", operation, byte_count,
         long(address - builtins.shared_address), launch->shared_bytes);
}

inline void check_global(const char* operation, const void* address, int byte_count) {
  if (!is_global(address, byte_count))
    fail("out-of-bounds %s: %d bytes at %p are in no tensor or allocation of this launch", operation, byte_count,
         address);
}

void check_read_only_load(const void* address, int byte_count) {
  check_alignment("load_read_only", address, byte_count);
  check_global("load_read_only", address, byte_count);
}

void copy_async(char* target, const void* source, int byte_count, int source_bytes) {
  if (source_bytes < 0 || source_bytes > byte_count)
    fail("expected copy_async's source_bytes from 0 to %d, got %d", byte_count, source_bytes);
  check_shared("copy_async target", target, byte_count);
  check_alignment("copy_async source", source, byte_count);
  if (source_bytes) check_global("copy_async source", source, source_bytes);
  memset(target, kPoison, byte_count);
  pending_copies[builtins.thread_index.x].push_back({target, source, byte_count, source_bytes});
}

void wait_for_copies() {
  std::vector<PendingCopy>& copies = pending_copies[builtins.thread_index.x];
  for (const PendingCopy& copy : copies) {
    memset(copy.target, 0, copy.byte_count);
    if (copy.source_bytes) memcpy(copy.target, copy.source, copy.source_bytes);
  }
  copies.clear();
}

inline void initialize_memory() {
  builtins.shared_address = shared_storage + kSharedRedZoneBytes;
  memset(shared_storage, kPoison, sizeof shared_storage);
  last_global_range = {};
}

inline void reset_block_memory() {
  memset(builtins.shared_address, kPoison, launch->shared_bytes);
  for (int thread = 0; thread < launch->thread_count; ++thread) pending_copies[thread].clear();
}

// Finds the plain stores beyond shared_bytes, which only a sanitized build checks as they happen.
inline void check_shared_red_zones() {
  reset_block_memory();
  if (shared_storage[0] == kPoison && !memcmp(shared_storage, shared_storage + 1, sizeof shared_storage - 1)) return;
  const char* address = shared_storage;
  while (*address == kPoison) ++address;
  fail("out-of-bounds store at offset %ld of shared_bytes=%lld, found after the launch",
       long(address - builtins.shared_address), launch->shared_bytes);
}

}  // namespace emulator

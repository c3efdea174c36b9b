// Scratch memory from a per-thread arena, and huge pages.
#pragma once

#include "runtime/common.h"

namespace srk {

// Allocates uninitialized, cache-line-aligned memory that is valid until the innermost ScratchScope ends. Each thread
// retains its arena across launches, because page faults would cost more than a small image's arithmetic.
void* allocate_scratch_bytes(std::size_t size);

template <class T>
T* allocate_scratch(Index count) {
  return static_cast<T*>(allocate_scratch_bytes(static_cast<std::size_t>(count) * sizeof(T)));
}

// On destruction, frees the scratch memory that the current thread allocated during the scope's lifetime. Every
// task and every KernelContext has one.
class ScratchScope {
 public:
  ScratchScope();
  ScratchScope(const ScratchScope&) = delete;
  ~ScratchScope();

 private:
  const std::size_t mark_;
};

// Requests huge pages for a large buffer, as NumPy does for its arrays.
void advise_huge_pages(float* data, Index count);

}  // namespace srk

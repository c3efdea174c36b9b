#include "runtime/memory.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace srk {
namespace {

struct alignas(64) CacheLine {
  char bytes[64];
};

// A stack allocator over one block, which grows to the high-water mark. Requests that do not fit get overflow blocks.
class ArenaAllocator {
 public:
  void* allocate(std::size_t bytes) {
    const std::size_t line_count = std::max<std::size_t>(1, (bytes + sizeof(CacheLine) - 1) / sizeof(CacheLine));
    if (!block_) block_.reset(new CacheLine[capacity_]);
    const std::size_t mark = used_line_count_, begin = used_line_count_ - overflow_line_count_;
    void* data = block_.get() + begin;
    if (begin + line_count > capacity_) {
      data = overflow_blocks_.emplace_back(OverflowBlock{mark, line_count, CacheLines(new CacheLine[line_count])})
                 .data.get();
      overflow_line_count_ += line_count;
    }
    high_water_mark_ = std::max(high_water_mark_, used_line_count_ += line_count);
    return data;
  }

  std::size_t get_mark() const { return used_line_count_; }

  // Frees everything that was allocated since `mark`.
  void release(std::size_t mark) noexcept {
    for (; !overflow_blocks_.empty() && overflow_blocks_.back().mark >= mark; overflow_blocks_.pop_back()) {
      overflow_line_count_ -= overflow_blocks_.back().line_count;
    }
    used_line_count_ = mark;
    // AddressSanitizer only checks the bounds of separate allocations.
    if (used_line_count_ || kIsSanitized || capacity_ >= std::min(high_water_mark_, kMaxRetainedLines)) return;
    block_.reset();
    capacity_ = std::min(high_water_mark_, kMaxRetainedLines);
  }

 private:
  static constexpr std::size_t kMaxRetainedLines = (64 << 20) / sizeof(CacheLine);

  using CacheLines = std::unique_ptr<CacheLine[]>;
  struct OverflowBlock {
    std::size_t mark, line_count;
    CacheLines data;
  };

  CacheLines block_;
  std::vector<OverflowBlock> overflow_blocks_;
  std::size_t capacity_ = 0, used_line_count_ = 0, overflow_line_count_ = 0, high_water_mark_ = 0;
};

thread_local ArenaAllocator thread_arena;

}  // namespace

ScratchScope::ScratchScope() : mark_(thread_arena.get_mark()) {}

ScratchScope::~ScratchScope() { thread_arena.release(mark_); }

void* allocate_scratch_bytes(std::size_t size) { return thread_arena.allocate(size); }

void advise_huge_pages([[maybe_unused]] float* data, [[maybe_unused]] Index count) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t kHugePageSize = 2 << 20;
  const std::uintptr_t begin =
      (reinterpret_cast<std::uintptr_t>(data) + kHugePageSize - 1) / kHugePageSize * kHugePageSize;
  const std::uintptr_t end = reinterpret_cast<std::uintptr_t>(data + count) / kHugePageSize * kHugePageSize;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace srk

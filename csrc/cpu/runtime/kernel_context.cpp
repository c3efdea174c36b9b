#include "runtime/kernel_context.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace srk {
namespace {

struct Job {
  Index count;
  void (*run)(const void*, Index);
  const void* body;
  std::atomic<Index> next_task{0};
  std::atomic<bool> has_failed{false};
  std::exception_ptr error{};
};

void run_worker(void* data) {
  Job& job = *static_cast<Job*>(data);
  try {
    for (Index task = job.next_task++; task < job.count && !job.has_failed; task = job.next_task++) {
      const ScratchScope scratch_scope;
      job.run(job.body, task);
    }
  } catch (...) {
    if (!job.has_failed.exchange(true)) job.error = std::current_exception();
  }
}

}  // namespace

KernelContext::KernelContext(BufferReader buffers, IntegerReader integers, int thread_count, OpenMPEntry openmp_entry)
    : buffers_(buffers), integers_(integers), thread_count_(std::max(thread_count, 1)), openmp_entry_(openmp_entry) {}

void KernelContext::run_tasks(Index count, void (*run)(const void*, Index), const void* body) const {
  buffers_.check_all_read();
  integers_.check_all_read();
  Job job{count, run, body};
  if (thread_count_ == 1 || count == 1) {
    run_worker(&job);
  } else if (openmp_entry_) {
    // Always request all threads: libgomp terminates those that a smaller team omits, which frees their arenas.
    openmp_entry_(run_worker, &job, static_cast<unsigned>(thread_count_), 0);
  } else {
    std::vector<std::thread> workers;
    for (Index i = 1; i < std::min<Index>(thread_count_, count); ++i) workers.emplace_back(run_worker, &job);
    run_worker(&job);
    for (std::thread& worker : workers) worker.join();
  }
  if (job.error) std::rethrow_exception(job.error);
}

void KernelContext::run_partitions(Index line_count, Index line_length, void (*run)(const void*, Index, Index, Index),
                                   const void* body) const {
  if (line_count >= 8 * thread_count_) {
    return parallel_for(line_count, [&](Index line) { run(body, line, 0, line_length); });
  }
  const Index item_count = line_count * line_length;
  const Index partition_count = std::clamp<Index>(item_count / 4, 1, thread_count_);
  parallel_for(partition_count, [&](Index partition) {
    const Index begin = item_count * partition / partition_count, end = item_count * (partition + 1) / partition_count;
    for (Index line = begin / line_length; begin < end && line * line_length < end; ++line) {
      const ScratchScope scratch_scope;
      run(body, line, std::max<Index>(begin - line * line_length, 0), std::min(end - line * line_length, line_length));
    }
  });
}

}  // namespace srk

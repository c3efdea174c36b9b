// The interface between a kernel and the runtime: arguments and threads.
#pragma once

#include "runtime/arguments.h"
#include "runtime/memory.h"

namespace srk {

// libgomp's GOMP_parallel. LLVM's and Intel's OpenMP runtimes export it too.
using OpenMPEntry = void (*)(void (*body)(void*), void* data, unsigned thread_count, unsigned flags);

// One launch. A kernel reads all of its arguments in order before it starts a task. Each read states the name that it
// expects, and throws if the signature from sr_kernels/runtime/cpu_extension.py has another name at that index.
//
// Buffers are contiguous float32. An op's buffers are "x", the other tensors of its signature, and "out". Its integers
// are the shape of x and then its options. An op that accepts channels-last tensors also reads "channels_last_mask",
// which has one bit for each buffer.
class KernelContext {
 public:
  KernelContext(BufferReader buffers, IntegerReader integers, int thread_count, OpenMPEntry openmp_entry);

  const float* read_input_pointer(const Name& name) { return read_output_pointer(name); }
  float* read_output_pointer(const Name& name) { return reinterpret_cast<float*>(buffers_.read_value(name)); }
  Index read_int(const Name& name) { return integers_.read_value(name); }
  void read_remaining_ints(const Name& name, Index* destination) { integers_.read_remaining_values(name, destination); }
  Index count_remaining_ints() const { return integers_.count_remaining(); }

  int thread_count() const { return thread_count_; }
  // Returns a task count that balances the load. A single thread needs only one task.
  Index get_task_count(Index tasks_per_thread) const {
    return thread_count_ > 1 ? tasks_per_thread * thread_count_ : 1;
  }

  // Returns a context without arguments, whose scratch memory is freed at its destruction. A task may create one too,
  // with thread_count = 1.
  KernelContext create_scope(int thread_count) const { return {{}, {}, thread_count, openmp_entry_}; }

  // Runs body(task) for each task in [0, count), on any thread and in any order.
  template <class Body>
  void parallel_for(Index count, const Body& body) const {
    run_tasks(count, [](const void* self, Index task) { (*static_cast<const Body*>(self))(task); }, &body);
  }

  // Partitions line_count * line_length items and calls body(line, begin, end) on each range. Splitting a line adds
  // halo work, so each thread gets one contiguous range of equal size. With
  // line_count >= 8 * thread_count, whole lines are scheduled dynamically.
  template <class Body>
  void parallel_partition(Index line_count, Index line_length, const Body& body) const {
    const auto run = [](const void* self, Index line, Index begin, Index end) {
      (*static_cast<const Body*>(self))(line, begin, end);
    };
    run_partitions(line_count, line_length, run, &body);
  }

 private:
  void run_tasks(Index count, void (*run)(const void*, Index), const void* body) const;
  void run_partitions(Index line_count, Index line_length, void (*run)(const void*, Index, Index, Index),
                      const void* body) const;

  BufferReader buffers_;
  IntegerReader integers_;
  int thread_count_;
  OpenMPEntry openmp_entry_;
  ScratchScope scratch_scope_;
};

}  // namespace srk

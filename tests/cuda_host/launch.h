// One launch's description and results, and how a failed check ends it.
#pragma once

#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

#include "emulator.h"

namespace emulator {

constexpr int kWarpSize = 32, kMaxThreads = 1024, kCountPoints = 16, kMaxFrames = 32;

// `_Launch` in ../cuda_emulator.py mirrors this struct.
struct Launch {
  const Module* module;
  const void* arguments;
  const Range* global_ranges;  // the memory that the kernel may access: sorted and disjoint
  long long global_range_count;
  long long grid[3], thread_count, shared_bytes;
  long long reverse_warps, reverse_lanes;

  long long counts[kCountPoints];  // executions by a warp: of the kernel's entry, then of each COUNT_POINT
  long long matrix_load_count, matrix_wavefront_count;
  char error[512];
  void* frames[kMaxFrames];  // the backtrace of `error`
};

inline Launch* launch;
inline sigjmp_buf failure_target;

[[noreturn]] __attribute__((cold, format(printf, 1, 2))) inline void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  char message[400];
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  const uint3 block = builtins.block_index;
  snprintf(launch->error, sizeof launch->error, "%s, in thread %u of block (%u, %u, %u)", message,
           builtins.thread_index.x, block.x, block.y, block.z);
  backtrace(launch->frames, kMaxFrames);
  siglongjmp(failure_target, 1);
}

// While it exists, a hardware fault fails the launch instead of ending the process.
class FaultHandler {
 public:
  FaultHandler() {
    static char signal_stack[1 << 18];  // a fiber's own stack may be what overflowed
    const stack_t stack = {.ss_sp = signal_stack, .ss_flags = 0, .ss_size = sizeof signal_stack};
    sigaltstack(&stack, &previous_stack_);
    struct sigaction action = {};
    action.sa_sigaction = [](int signal, siginfo_t* info, void*) {
      if (signal == SIGFPE) fail("integer division by zero");
      fail("invalid memory access or instruction (signal %d) at address %p", signal, info->si_addr);
    };
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int index = 0; index < kSignalCount; ++index) sigaction(kSignals[index], &action, &previous_actions_[index]);
  }
  ~FaultHandler() {
    for (int index = 0; index < kSignalCount; ++index) sigaction(kSignals[index], &previous_actions_[index], nullptr);
    sigaltstack(&previous_stack_, nullptr);
  }

 private:
  static constexpr int kSignalCount = 4, kSignals[kSignalCount] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  struct sigaction previous_actions_[kSignalCount];
  stack_t previous_stack_;
};

}  // namespace emulator

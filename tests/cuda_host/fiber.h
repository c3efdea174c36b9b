// Stack switching without system calls, for x86-64 and aarch64. A suspended fiber is its stack pointer.
#pragma once

// Saves the callee-saved registers, stores the stack pointer in `*suspended`, and continues `resumed`.
extern "C" void switch_fiber(void** suspended, void* resumed);

#if defined(__x86_64__)
asm(R"(
  .pushsection .text
switch_fiber:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret
  .popsection
)");

// `stack_top` is 16-byte aligned, and `entry` never returns. Its null return address ends a backtrace.
inline void* create_fiber(char* stack_top, void (*entry)()) {
  void** frame = reinterpret_cast<void**>(stack_top) - 8;
  frame[6] = reinterpret_cast<void*>(entry);
  frame[7] = nullptr;
  return frame;
}

#elif defined(__aarch64__)
extern "C" void start_fiber();
asm(R"(
  .pushsection .text
  .balign 4
switch_fiber:
  sub sp, sp, 160
  stp x19, x20, [sp, 0];    stp x21, x22, [sp, 16];   stp x23, x24, [sp, 32]
  stp x25, x26, [sp, 48];   stp x27, x28, [sp, 64];   stp x29, x30, [sp, 80]
  stp d8, d9, [sp, 96];     stp d10, d11, [sp, 112];  stp d12, d13, [sp, 128];  stp d14, d15, [sp, 144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, 0];    ldp x21, x22, [sp, 16];   ldp x23, x24, [sp, 32]
  ldp x25, x26, [sp, 48];   ldp x27, x28, [sp, 64];   ldp x29, x30, [sp, 80]
  ldp d8, d9, [sp, 96];     ldp d10, d11, [sp, 112];  ldp d12, d13, [sp, 128];  ldp d14, d15, [sp, 144]
  add sp, sp, 160
  ret
  .globl start_fiber
  .hidden start_fiber
start_fiber:
  mov x30, xzr
  mov x16, x19
  br x16
  .popsection
)");

inline void* create_fiber(char* stack_top, void (*entry)()) {
  void** frame = reinterpret_cast<void**>(stack_top) - 20;
  frame[0] = reinterpret_cast<void*>(entry);         // x19
  frame[11] = reinterpret_cast<void*>(start_fiber);  // x30
  return frame;
}

#else
#error "the CUDA emulator's fibers support x86-64 and aarch64"
#endif

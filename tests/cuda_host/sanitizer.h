// The callbacks of GCC's AddressSanitizer (-fsanitize=kernel-address) and UndefinedBehaviorSanitizer instrumentation.
// They replace libasan and libubsan, so that a report is an exception in a Python process that preloads nothing.
#pragma once

#include "memory.h"
#include "scheduler.h"

namespace emulator {

inline void check_access(const char* operation, const char* address, long byte_count) {
  const char* stack = stacks + builtins.thread_index.x * kStackBytes;
  const char* variables = reinterpret_cast<const char*>(&builtins);
  if (contains({stack, stack + kStackBytes}, address, byte_count) || is_shared(address, byte_count) ||
      contains({variables, variables + sizeof builtins}, address, byte_count) ||
      contains(launch->module->image, address, byte_count))
    return;
  if (contains({shared_storage, shared_storage + sizeof shared_storage}, address, 1))
    fail("out-of-bounds %s: %ld bytes at offset %ld of shared_bytes=%lld", operation, byte_count,
         long(address - builtins.shared_address), launch->shared_bytes);
  check_global(operation, address, byte_count);
}

struct TypeMismatch {
  const char* file;
  unsigned line, column;
  const void* type;
  unsigned char log2_alignment;
};

#define CALLBACK extern "C" __attribute__((visibility("default"))) void

// A module's constructors run outside any launch.
#define ACCESS_CALLBACKS(suffix, parameters, byte_count)     \
  CALLBACK __asan_load##suffix##_noabort parameters {        \
    if (launch) check_access("load", address, byte_count);   \
  }                                                          \
  CALLBACK __asan_store##suffix##_noabort parameters {       \
    if (launch) check_access("store", address, byte_count);  \
  }
ACCESS_CALLBACKS(1, (const char* address), 1)
ACCESS_CALLBACKS(2, (const char* address), 2)
ACCESS_CALLBACKS(4, (const char* address), 4)
ACCESS_CALLBACKS(8, (const char* address), 8)
ACCESS_CALLBACKS(16, (const char* address), 16)
ACCESS_CALLBACKS(N, (const char* address, long byte_count), byte_count)
CALLBACK __asan_handle_no_return() {}
CALLBACK __asan_before_dynamic_init(const char*) {}
CALLBACK __asan_after_dynamic_init() {}

CALLBACK __ubsan_handle_type_mismatch_v1(const TypeMismatch* mismatch, const void* address) {
  check_alignment("access", address, 1 << mismatch->log2_alignment);
  fail("undefined behavior: access through %p, which is null or points to too small an object", address);
}

#define UNDEFINED_BEHAVIOR_CALLBACK(name, description) \
  CALLBACK __ubsan_handle_##name() { fail("undefined behavior: " description); }
UNDEFINED_BEHAVIOR_CALLBACK(add_overflow, "signed overflow in an addition")
UNDEFINED_BEHAVIOR_CALLBACK(sub_overflow, "signed overflow in a subtraction")
UNDEFINED_BEHAVIOR_CALLBACK(mul_overflow, "signed overflow in a multiplication")
UNDEFINED_BEHAVIOR_CALLBACK(negate_overflow, "signed overflow in a negation")
UNDEFINED_BEHAVIOR_CALLBACK(divrem_overflow, "integer division by zero, or its overflow")
UNDEFINED_BEHAVIOR_CALLBACK(shift_out_of_bounds, "a shift out of range")
UNDEFINED_BEHAVIOR_CALLBACK(out_of_bounds, "an out-of-bounds array index")
UNDEFINED_BEHAVIOR_CALLBACK(pointer_overflow, "pointer overflow")
UNDEFINED_BEHAVIOR_CALLBACK(load_invalid_value, "an invalid bool or enum value")
UNDEFINED_BEHAVIOR_CALLBACK(missing_return, "a function ended without a return value")
UNDEFINED_BEHAVIOR_CALLBACK(builtin_unreachable, "unreachable code was reached")
UNDEFINED_BEHAVIOR_CALLBACK(invalid_builtin, "an invalid argument of a built-in function")
UNDEFINED_BEHAVIOR_CALLBACK(nonnull_arg, "a null argument of a built-in function")

}  // namespace emulator

// Definitions that the runtime and the kernels share.
//
// The runtime is compiled once, for the baseline CPU, and the kernels once for each instruction set. Kernels and the
// runtime's headers must not use standard containers, whose instantiations the linker merges across instruction sets.
#pragma once

#include <cstddef>

namespace srk {

using Index = std::ptrdiff_t;

#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
constexpr bool kIsSanitized = true;
#else
constexpr bool kIsSanitized = false;
#endif

// Throws std::invalid_argument, which Python receives as ValueError.
[[noreturn]] void throw_invalid_argument(const char* message);

}  // namespace srk

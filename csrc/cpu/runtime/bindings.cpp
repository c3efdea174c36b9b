// The Python module. It takes addresses and sizes and does not link against torch, so one build works with every
// release.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/kernel_context.h"

namespace srk {

using RunKernel = void(const char* name, KernelContext& context);
// clang-format off
namespace avx512 { RunKernel run; }
namespace avx2 { RunKernel run; }
namespace neon { RunKernel run; }
// clang-format on

namespace {

struct InstructionSet {
  const char* name;
  RunKernel* run;
};

// Returns the instruction sets that this CPU and operating system support, widest first.
const std::vector<InstructionSet>& get_supported_instruction_sets() {
  static const std::vector<InstructionSet> sets = [] {
    std::vector<InstructionSet> detected;
#ifdef __aarch64__
    detected.push_back({"neon", neon::run});
#else
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return detected;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      detected.push_back({"avx512", avx512::run});
    }
    detected.push_back({"avx2", avx2::run});
#endif
    return detected;
  }();
  return sets;
}

std::vector<std::string> get_instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : get_supported_instruction_sets()) names.emplace_back(set.name);
  return names;
}

void run_kernel(const std::string& instruction_set, const std::string& kernel, const std::string& buffer_names,
                const std::string& integer_names, const std::vector<std::uintptr_t>& buffers,
                const std::vector<std::int64_t>& integers, int thread_count, std::uintptr_t openmp_entry) {
  KernelContext context({kernel.c_str(), buffer_names.c_str(), buffers.data(), buffers.size()},
                        {kernel.c_str(), integer_names.c_str(), integers.data(), integers.size()}, thread_count,
                        reinterpret_cast<OpenMPEntry>(openmp_entry));
  for (const InstructionSet& set : get_supported_instruction_sets()) {
    if (instruction_set == set.name) return set.run(kernel.c_str(), context);
  }
  throw std::invalid_argument("this CPU does not support the instruction set '" + instruction_set + "'");
}

}  // namespace
}  // namespace srk

PYBIND11_MODULE(_sr_kernels_cpu, module) {
  module.def("get_instruction_sets", &srk::get_instruction_sets);
  module.def("run_kernel", &srk::run_kernel, pybind11::call_guard<pybind11::gil_scoped_release>());
}

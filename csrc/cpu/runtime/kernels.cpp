// Every kernel by name. This file is compiled once for each instruction set.
#include "backward/program.h"
#include "every_op.h"  // from kernels.cmake

namespace srk::SRK_ISA {

void run(const char* name, Call& call) {
  static constexpr struct {
    const char* name;
    void (*function)(Call&);
  } kKernels[] = {{"backward", backward::run}, SRK_EVERY_OP};
  for (const auto& kernel : kKernels) {
    if (std::strcmp(name, kernel.name) == 0) return kernel.function(call);
  }
  fail("there is no CPU kernel of that name");
}

}  // namespace srk::SRK_ISA

// Runs one kernel outside Python, so that it can be built with sanitizers or for another architecture.
//
// usage: runner KERNEL BUFFER_NAMES INTEGER_NAMES THREAD_COUNT INTEGER... < buffers > buffers
// The first three arguments are the fields of a KernelSignature. Each buffer is a 64-bit count followed by that many
// floats, and gets a separate allocation of exactly that size.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "runtime/kernel_context.h"

namespace srk::SRK_ISA {
void run(const char* name, KernelContext& context);
}

int main(int argc, char** argv) {
  std::vector<std::int64_t> integers;
  for (int i = 5; i < argc; ++i) integers.push_back(std::atoll(argv[i]));

  std::vector<std::vector<float>> buffers;
  std::vector<std::uintptr_t> addresses;
  for (std::uint64_t count; std::fread(&count, sizeof count, 1, stdin) == 1;) {
    float* data = buffers.emplace_back(count).data();
    if (std::fread(data, sizeof(float), count, stdin) != count) return 1;
    addresses.push_back(reinterpret_cast<std::uintptr_t>(data));
  }

  srk::KernelContext context({argv[1], argv[2], addresses.data(), addresses.size()},
                             {argv[1], argv[3], integers.data(), integers.size()}, std::atoi(argv[4]), nullptr);
  srk::SRK_ISA::run(argv[1], context);
  for (const std::vector<float>& buffer : buffers) {
    if (std::fwrite(buffer.data(), sizeof(float), buffer.size(), stdout) != buffer.size()) return 1;
  }
}

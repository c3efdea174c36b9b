"""The host build of the CUDA kernels: the emulator's C++ sources, a stub CUDA driver, and code that compiles them."""

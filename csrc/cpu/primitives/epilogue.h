// Epilogues, which process a convolution's results while they are in registers.
//
// An epilogue is called with (i, x, vector), and writes at out[i] + x. For a dense layer, `out` is a Row and i is an
// output channel. For a depthwise layer, `out` is one channel of a RowBlock and i is a row index.
#pragma once

#include "primitives/activations.h"

namespace srk::SRK_ISA {

template <class Out>
auto store_to(Out out) {
  return [out](Index i, Index x, Vec v) { store(out[i] + x, v); };
}

template <class Out>
auto add_to(Out out) {
  return [out](Index i, Index x, Vec v) { store(out[i] + x, v + load(out[i] + x)); };
}

template <class Out>
auto multiply_to(Out out) {
  return [out](Index i, Index x, Vec v) { store(out[i] + x, v * load(out[i] + x)); };
}

// Stores to an unpadded tensor, and writes at most `width` pixels.
template <class Out>
auto store_to_tensor(Out out, Index width) {
  return [out, width](Index i, Index x, Vec v) {
    __builtin_prefetch(out[i] + x + 64, 1, 2);
    store(out[i] + x, v, width - x);
  };
}

// Adds `residual` and stores the sum. Both tensors are unpadded, so at most `width` pixels are accessed.
template <class In, class Out>
auto store_with_residual(In residual, Out out, Index width) {
  return [=](Index i, Index x, Vec v) { store(out[i] + x, v + load(residual[i] + x, width - x), width - x); };
}

template <class Epilogue>
auto with_leaky_relu(float negative_slope, Epilogue epilogue) {
  return [negative_slope, epilogue](Index i, Index x, Vec v) { epilogue(i, x, leaky_relu(v, negative_slope)); };
}

template <class Epilogue>
auto with_gelu(Epilogue epilogue) {
  return [epilogue](Index i, Index x, Vec v) { epilogue(i, x, gelu(v)); };
}

// Also prefetches `prefetch_rows` for a later stage. The hardware prefetcher cannot track this many streams, and the
// memory system is idle during the arithmetic.
template <class In, class Epilogue>
auto with_prefetch(In prefetch_rows, Epilogue epilogue) {
  return [prefetch_rows, epilogue](Index i, Index x, Vec v) {
    __builtin_prefetch(prefetch_rows[i] + x, 0, 2);
    epilogue(i, x, v);
  };
}

}  // namespace srk::SRK_ISA

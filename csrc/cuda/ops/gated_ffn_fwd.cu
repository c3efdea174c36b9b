// proj_out(u * gate(v)), where u and v are the halves of gelu(proj_in(x)). IN_BLOCK adds a FECAN block's norm before it
// and its skip around it. Only v is computed on the halo.
#include "ops/gated_ffn.cuh"
#include "primitives/layer_norm.cuh"

using InputTile = PixelTile<CHANNELS, 1>;
using HiddenTile = PixelTile<HIDDEN_CHANNELS, 1>;

struct Arguments {
  Tensor<const Element> x;
  Tensor<Element> out;
  Size size;
  const GatedFfnWeights<CHANNELS, HIDDEN_CHANNELS>* weights;
#if IN_BLOCK
  const LayerNorm<CHANNELS>* norm;
#endif
};

// Fills these segments of `hidden` with v, and returns proj_in's input there.
template <int kSegments>
DEVICE Pixels<CHANNELS, kSegments> compute_v(const Arguments& arguments, const InputTile& input,
                                             const HiddenTile& hidden, const Segment& first) {
  Pixels<CHANNELS, kSegments> x = input.load<kSegments>(first);
#if IN_BLOCK
  x = arguments.norm->apply(x);
#endif
  const auto v = collect_chunks<HIDDEN_CHANNELS, kSegments>(
      [&](int chunk) { return apply_gelu(arguments.weights->v.apply(x, chunk)); });
  hidden.store(zero_outside(v, get_window(arguments.size), first), first);
  return x;
}

KERNEL(kThreads, InputTile::kBytes + HiddenTile::kBytes) {
  const auto& weights = *arguments.weights;
  const Window window = get_window(arguments.size);
  const InputTile input{shared_memory};
  const HiddenTile hidden{shared_memory + InputTile::kBytes};
  input.copy_from<X_VECTOR_WIDTH>(arguments.x, window);
  finish_copies();

  compute_v<1>(arguments, input, hidden, get_halo_segment());
  const auto x = compute_v<kRowsPerWarp>(arguments, input, hidden, get_interior_segment());
  sync_block();

  const auto gated = collect_chunks<HIDDEN_CHANNELS, kRowsPerWarp>(
      [&](int chunk) { return multiply(apply_gelu(weights.u.apply(x, chunk)), weights.gate.apply(hidden, chunk)); });
  input.store(collect_chunks<CHANNELS, kRowsPerWarp>([&](int chunk) {
    const auto sums = weights.proj_out.apply(gated, chunk);
    return IN_BLOCK ? input.add_to(sums, chunk) : sums;
  }));
  input.copy_to<OUT_IS_PADDED>(arguments.out, window);
}

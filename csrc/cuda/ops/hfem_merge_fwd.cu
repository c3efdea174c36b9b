// x1 = proj_out(gelu(mix(Z)) * Y) + rcc(n) + x0, with Z = branch_mix(filtered) * gate. Only n is computed on the halo.
#include "ops/hfem.cuh"
#include "primitives/channel_major_tile.cuh"

using NormTile = PixelTile<CHANNELS, 1>;
using OutputTile = PixelTile<CHANNELS, 0>;
constexpr int kChannelMajorBytes = ChannelMajorTile<CHANNELS>::kBytes;

struct Arguments {
  Tensor<const Element> x0;
  ChannelMajorTensor<CHANNELS> filtered, gate;
  Tensor<Element> out;
  Size size;
  const EsaWeights* esa;
  const MergeWeights* merge;
  Gates<CHANNELS> gates;
};

KERNEL(kThreads, NormTile::kBytes + 2 * maximum(kChannelMajorBytes, OutputTile::kBytes)) {
  const EsaWeights& esa = *arguments.esa;
  const MergeWeights& merge = *arguments.merge;
  const Window window = get_window(arguments.size);
  const NormTile normalized{shared_memory};
  const ChannelMajorTile<CHANNELS> filtered{shared_memory + NormTile::kBytes}, gate{filtered.data + kChannelMajorBytes};
  normalized.copy_from<X_VECTOR_WIDTH>(arguments.x0, window);
  filtered.copy_from(arguments.filtered, arguments.size);
  gate.copy_from(arguments.gate, arguments.size);
  finish_copies();

  const auto mixed = merge.branch_mix.apply(filtered.load());
  const auto z = multiply(mixed, gate.load());
  const auto attention =
      collect_chunks<CHANNELS, kRowsPerWarp>([&](int chunk) { return apply_gelu(merge.mix.apply(z, chunk)); });
  sync_block();

  // The channel-major tiles are free now. Two values wait there, so that no more than two are ever in registers.
  const OutputTile output{filtered.data}, saved_attention{output.data + OutputTile::kBytes};
  saved_attention.store(attention);
  const Segment halo = get_halo_segment();
  normalized.store(zero_outside(esa.norm.apply(normalized.load<1>(halo)), window, halo), halo);
  const auto x0 = normalized.load();
  output.store(x0);
  const auto n = zero_outside(esa.norm.apply(x0), window, get_interior_segment());
  normalized.store(n);
  const auto t = esa.apply_attention(n, arguments.gates);
  const auto y = collect_chunks<CHANNELS, kRowsPerWarp>([&](int chunk) { return apply_gelu(esa.y.apply(t, chunk)); });
  sync_block();

  const auto product = multiply(y, saved_attention.load());
  output.store(collect_chunks<CHANNELS, kRowsPerWarp>([&](int chunk) {
    return output.add_to(merge.rcc.add_to(merge.proj_out.apply(product, chunk), normalized, chunk), chunk);
  }));
  output.copy_to<true>(arguments.out, window);
}

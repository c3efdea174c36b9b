// X, the first half of ESA's result, in the channel-major layout. hfem_merge_fwd computes Y, which saves two passes.
#include "ops/hfem.cuh"
#include "primitives/channel_major_tile.cuh"

using InputTile = PixelTile<CHANNELS, 0>;

struct Arguments {
  Tensor<const Element> x0;
  ChannelMajorTensor<CHANNELS> out;
  Size size;
  const EsaWeights* esa;
  Gates<CHANNELS> gates;
};

KERNEL(kThreads, InputTile::kBytes + ChannelMajorTile<CHANNELS>::kBytes) {
  const EsaWeights& esa = *arguments.esa;
  const Window window = get_window(arguments.size);
  const InputTile input{shared_memory};
  const ChannelMajorTile<CHANNELS> output{shared_memory + InputTile::kBytes};
  input.copy_from<X_VECTOR_WIDTH>(arguments.x0, window);
  finish_copies();

  const auto t = esa.apply_attention(esa.norm.apply(input.load()), arguments.gates);
  output.write_chunks(arguments.out, arguments.size, [&](int chunk) { return apply_gelu(esa.x.apply(t, chunk)); });
}

// t = gelu(proj_in(x)), in the channel-major layout.
#include "ops/lskat.cuh"
#include "primitives/channel_major_tile.cuh"
#include "primitives/pixel_tile.cuh"

using InputTile = PixelTile<CHANNELS, 0>;

struct Arguments {
  Tensor<const Element> x;
  ChannelMajorTensor<CHANNELS> out;
  Size size;
  const LskatLinearWeights* weights;
};

KERNEL(kThreads, InputTile::kBytes + ChannelMajorTile<CHANNELS>::kBytes) {
  const Window window = get_window(arguments.size);
  const InputTile input{shared_memory};
  const ChannelMajorTile<CHANNELS> output{shared_memory + InputTile::kBytes};
  input.copy_from<X_VECTOR_WIDTH>(arguments.x, window);
  finish_copies();

  const auto x = input.load();
  output.write_chunks(arguments.out, arguments.size,
                      [&](int chunk) { return apply_gelu(arguments.weights->proj_in.apply(x, chunk)); });
}

// proj_out(t * mix(filtered)), from the channel-major layout.
#include "ops/lskat.cuh"
#include "primitives/channel_major_tile.cuh"
#include "primitives/pixel_tile.cuh"

constexpr int kChannelMajorBytes = ChannelMajorTile<CHANNELS>::kBytes;
static_assert(PixelTile<CHANNELS, 0>::kBytes <= 2 * kChannelMajorBytes);

struct Arguments {
  ChannelMajorTensor<CHANNELS> t, filtered;
  Tensor<Element> out;
  Size size;
  const LskatLinearWeights* weights;
};

KERNEL(kThreads, 2 * kChannelMajorBytes) {
  const ChannelMajorTile<CHANNELS> t{shared_memory}, filtered{shared_memory + kChannelMajorBytes};
  t.copy_from(arguments.t, arguments.size);
  filtered.copy_from(arguments.filtered, arguments.size);
  finish_copies();

  const auto attention = arguments.weights->mix.apply(filtered.load());
  const auto product = multiply(attention, t.load());
  sync_block();
  const PixelTile<CHANNELS, 0> output{shared_memory};
  output.store(arguments.weights->proj_out.apply(product));
  output.copy_to<OUT_IS_PADDED>(arguments.out, get_window(arguments.size));
}

// A network's first 3x3, on an image of type IMAGE.
#include "primitives/image_tile.cuh"
#include "primitives/moments.cuh"
#include "primitives/pixel_tile.cuh"
#if FEEDS_BLOCK
#include "ops/hfem_entry.cuh"
#endif

using InputTile = ImageTile<COLORS, 1>;
using OutputTile = PixelTile<CHANNELS, 0>;

struct Arguments {
  Tensor<const IMAGE> image;
  Tensor<Element> out;
  Size size;
  const ImageConvolution<COLORS, CHANNELS>* head;
#if FEEDS_BLOCK
  NextBlock next;
#endif
};

KERNEL(kThreads, OutputTile::kBytes + sizeof(InputTile) + sizeof(MomentScratch<CHANNELS>)) {
  const Window window = get_window(arguments.size);
  const OutputTile output{shared_memory};
  InputTile& input = *reinterpret_cast<InputTile*>(shared_memory + OutputTile::kBytes);
  input.copy_from(arguments.image, window, [](int, int, int, float) {});
  sync_block();

  const auto result = arguments.head->apply(input.load());
  output.store(result);
  output.copy_to<OUT_IS_PADDED>(arguments.out, window);
#if FEEDS_BLOCK
  arguments.next.store_statistics(reinterpret_cast<char*>(&input + 1), window, result);
#endif
}

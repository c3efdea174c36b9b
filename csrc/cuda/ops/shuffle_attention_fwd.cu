// Gates and shuffles a tensor with any strides, into a contiguous one of type OUTPUT.
#include "primitives/moments.cuh"
#include "primitives/pixel_tile.cuh"

using Tile = PixelTile<CHANNELS, 0>;

struct Arguments {
  Tensor<const Element> x;
  Tensor<OUTPUT> out;
  Size size;
  Gates<CHANNELS> gates;
};

KERNEL(kThreads, Tile::kBytes) {
  const Window window = get_window(arguments.size);
  const Tile tile{shared_memory};
  tile.copy_from<X_VECTOR_WIDTH>(arguments.x, window);
  finish_copies();

  const Tensor<OUTPUT> out = arguments.out.offset_to(window.top, window.left);
  tile.for_each_element(window, [&](int channel, Position position, Element value) {
    const int target = get_shuffle_target(channel, CHANNELS);
    const float2 gate = load_read_only(arguments.gates.get_address(target));
    out.data[position.row * out.row_stride + position.column + target * out.channel_stride] =
        round_to<OUTPUT>(apply_gate(0.5f * to_float(value), gate.x, gate.y));
  });
}

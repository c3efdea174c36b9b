// fcb(x2) + x0. `out` may be x0, and has `row_count` rows, which start at `first_row`.
#include "ops/hfem_entry.cuh"
#include "primitives/depthwise.cuh"

using InputTile = PixelTile<CHANNELS, 1>;
using OutputTile = PixelTile<CHANNELS, 0>;

struct Arguments {
  Tensor<const Element> x2, x0;
  Tensor<Element> out;
  Size size;
  i64 first_row, row_count;
  const Depthwise<CHANNELS>* fcb;
#if FEEDS_BLOCK
  NextBlock next;
#endif
};

KERNEL(kThreads, InputTile::kBytes + OutputTile::kBytes + sizeof(MomentScratch<CHANNELS>)) {
  const Window window = get_window(arguments.size);
  const InputTile input{shared_memory};
  const OutputTile output{input.data + InputTile::kBytes};
  input.copy_from<kPaddedLayout>(arguments.x2, window);
  output.copy_from<X_VECTOR_WIDTH>(arguments.x0, window);
  finish_copies();

  const auto result = collect_chunks<CHANNELS, kRowsPerWarp>(
      [&](int chunk) { return output.add_to(arguments.fcb->apply(input, chunk), chunk); });
  output.store(result);
  const Window cropped = {window.top - int(arguments.first_row), window.left, int(arguments.row_count), window.width};
  output.copy_to<OUT_IS_PADDED>(arguments.out, cropped);
#if FEEDS_BLOCK
  arguments.next.store_statistics(output.data + OutputTile::kBytes, window, result);
#endif
}

// pixel_shuffle(upsample(deep + head(image))) + bicubic(image), into a contiguous tensor of type OUTPUT.
//
// The 3x3 is an implicit matrix product. Each of bicubic's phases is a fixed filter on the image's 5 x 5 neighborhood,
// which is applied in float32 by one lane for each pixel.
#include "ops/reconstruct.cuh"
#include "primitives/pixel_tile.cuh"

using FeatureTile = PixelTile<CHANNELS, 1>;
using SubpixelTile = PixelTile<kSubpixels, 0>;

struct Images {
  ImageTile<COLORS, 2> zero_padded;
  float replicated[COLORS][kTileHeight + 4][kTileWidth + 4];
};

struct Arguments {
  Tensor<const Element> deep;
  Tensor<const IMAGE> image;
  Tensor<OUTPUT> out;
  Size size;
  const HeadWeights* head;
  const UpsampleWeights* upsample;
};

// PyTorch's cubic filter (a = -0.75), for the pixel `tap` - 2 steps from the one that `phase` lies in.
constexpr float get_cubic_weight(int tap, int phase) {
  const int numerator = 2 * SCALE * (tap - 2) + SCALE - 1 - 2 * phase;
  const double d = maximum(numerator, -numerator) / (2.0 * SCALE);
  return d <= 1 ? (1.25 * d - 2.25) * d * d + 1 : d < 2 ? -0.75 * (d - 1) * (d - 2) * (d - 2) : 0;
}

// sum + one phase of the filter on get_value(tap).
template <class Function>
DEVICE float add_interpolated(float sum, int phase, Function get_value) {
  UNROLL(tap, 5) {
    if (get_cubic_weight(tap, phase) != 0) sum += get_cubic_weight(tap, phase) * get_value(tap);
  }
  return sum;
}

template <int kSegments>
DEVICE void add_head(const Arguments& arguments, const FeatureTile& features, const Images& images,
                     const Segment& first) {
  const auto deep = features.load<kSegments>(first);
  const auto inputs = images.zero_padded.load<kSegments>(first);
  const auto sums = collect_chunks<CHANNELS, kSegments>(
      [&](int chunk) { return add_chunk(arguments.head->apply(inputs, chunk), deep, chunk); });
  features.store(zero_outside(sums, get_window(arguments.size), first), first);
}

DEVICE Pixels<kSubpixels, kRowsPerWarp> convolve(const UpsampleWeights& upsample, const FeatureTile& features) {
  Sums<kRowsPerWarp> sums[SubpixelTile::kChunks];
  UNROLL(output, SubpixelTile::kChunks) sums[output] = upsample.bias.load<kRowsPerWarp>(output);
  _Pragma("unroll 1") for (int row = 0; row < 3; ++row) {
    COUNT_POINT(1);
    UNROLL(column, 3) UNROLL(chunk, FeatureTile::kChunks) {
      const Segment shifted = {get_interior_segment().row + row - 1, column - 1, false};
      uint4 fragments[kRowsPerWarp];
      UNROLL(segment, kRowsPerWarp) fragments[segment] = features.load_fragment(shifted, segment, chunk);
      UNROLL(output, SubpixelTile::kChunks) {
        upsample.accumulate(sums[output], output, (3 * row + column) * FeatureTile::kChunks + chunk,
                            [&](int segment) { return fragments[segment]; });
      }
    }
  }
  return collect_chunks<kSubpixels, kRowsPerWarp>([&](int chunk) { return sums[chunk]; });
}

KERNEL(kThreads, FeatureTile::kBytes + SubpixelTile::kBytes + sizeof(Images)) {
  const Window window = get_window(arguments.size);
  const FeatureTile features{shared_memory};
  const SubpixelTile subpixels{features.data + FeatureTile::kBytes};
  Images& images = *reinterpret_cast<Images*>(subpixels.data + SubpixelTile::kBytes);
  features.copy_from<X_VECTOR_WIDTH>(arguments.deep, window);
  images.zero_padded.copy_from(arguments.image, window, [&](int color, int row, int column, float value) {
    images.replicated[color][row][column] = value;
  });
  finish_copies();

  add_head<1>(arguments, features, images, get_halo_segment());
  add_head<kRowsPerWarp>(arguments, features, images, get_interior_segment());
  sync_block();
  subpixels.store(convolve(*arguments.upsample, features));

  const int row = get_interior_segment().row + get_lane() / 16, column = get_lane() % 16;
  if (get_lane() / 16 >= kRowsPerWarp || !window.contains(row, column)) return;
  const Tensor<OUTPUT> out = arguments.out.offset_to((window.top + row) * SCALE, (window.left + column) * SCALE);
  const auto* residuals = reinterpret_cast<const Vector<Element, SCALE>*>(subpixels.get_address({row, column}));
  _Pragma("unroll 1") for (int color = 0; color < COLORS; ++color) {
    COUNT_POINT(2);
    float horizontal[5][SCALE];
    UNROLL(y, 5) UNROLL(phase, SCALE) {
      horizontal[y][phase] =
          add_interpolated(0, phase, [&](int tap) { return images.replicated[color][row + y][column + tap]; });
    }
    UNROLL(y, SCALE) {
      const Vector<Element, SCALE> residual = residuals[color * SCALE + y];
      float results[SCALE];
      UNROLL(x, SCALE) {
        results[x] = add_interpolated(to_float(residual.values[x]), y, [&](int tap) { return horizontal[tap][x]; });
      }
      store_rounded(out.data + color * out.channel_stride + y * out.row_stride, results);
    }
  }
}

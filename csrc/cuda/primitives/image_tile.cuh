// The 3x3 convolution of an image with up to four colors.
//
// In shared memory a pixel is four Elements, so three adjacent pixels are one chunk of inputs, and each row of the
// kernel is one step of a matrix product.
#pragma once

#include "primitives/linear.cuh"

template <int kColors, int kOutputs>
struct ImageConvolution : Linear<3 * 16, kOutputs> {
  static_assert(kColors <= 4);

  DEVICE void pack_layer(Scheduler& scheduler, const Layer& layer) {
    const auto get_weight = [&](int output, int input) {
      const int row = input / 16, column = input / 4 % 4, color = input % 4;
      return column < 3 && color < kColors ? layer.weight[((output * kColors + color) * 3 + row) * 3 + column] : 0.f;
    };
    this->pack_from(scheduler, get_weight, [&](int output) { return layer.bias[output]; });
  }
};

template <int kColors, int kHalo>
struct ImageTile {
  static constexpr int kRows = kTileHeight + 2 * kHalo, kColumns = kTileWidth + 2 * kHalo;
  uint2 pixels[kRows][kColumns];

  // The block's copy, with zeros outside the image. It also calls visit(color, row, column, value), where the image's
  // border is repeated instead.
  template <class T, class Function>
  DEVICE void copy_from(const Tensor<const T>& image, const Window& window, Function visit) {
    UNROLL(step, ceil_div(kRows * kColumns, kThreads)) {
      const int pixel = step * kThreads + get_thread(), row = pixel / kColumns, column = pixel % kColumns;
      if (row >= kRows) break;
      const int y = minimum(maximum(window.top + row - kHalo, 0), window.height - 1);
      const int x = minimum(maximum(window.left + column - kHalo, 0), window.width - 1);
      float values[4] = {};
      UNROLL(color, kColors) {
        values[color] = load_as_float(image.offset_to(y, x).data + color * image.channel_stride);
        visit(color, row, column, values[color]);
      }
      const bool is_inside = window.contains(row - kHalo, column - kHalo);
      pixels[row][column] = is_inside ? uint2{pack(values[0], values[1]), pack(values[2], values[3])} : uint2{};
    }
  }

  // The inputs of an ImageConvolution.
  template <int kSegments = kRowsPerWarp>
  DEVICE Pixels<3 * 16, kSegments> load(const Segment& first = get_interior_segment()) const {
    const auto get_pairs = [&](int index, int row) {
      const Position position = first.get_position(index);
      const uint2* corner = &pixels[position.row + kHalo - 1 + row][position.column + kHalo - 1];
      const u32* pairs = reinterpret_cast<const u32*>(corner) + get_quad_lane();
      return uint2{pairs[0], get_quad_lane() < 2 ? pairs[4] : 0};
    };
    Pixels<3 * 16, kSegments> inputs;
    UNROLL(segment, kSegments) UNROLL(row, 3) {
      const uint2 low = get_pairs(get_quad(), segment + row), high = get_pairs(get_quad() + 8, segment + row);
      inputs.fragments[segment][row] = {low.x, high.x, low.y, high.y};
    }
    return inputs;
  }
};

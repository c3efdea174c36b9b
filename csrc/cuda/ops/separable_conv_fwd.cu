// The separable dilated convolution of a square of one channel, with each warp on 16 of its columns. The channels are
// split evenly among BRANCHES. HAS_GATE adds each branch's square kernel as a second result.
//
// With IS_CHANNEL_MAJOR all tensors have the channel-major layout. Otherwise `out` is contiguous and `x` has any
// strides; HAS_ALIGNED_ROWS says that its rows are dense, and start and end on 16 bytes.
#include "primitives/channel_major_tile.cuh"
#include "primitives/pixel_tile.cuh"
#include "primitives/separable.cuh"

constexpr int kSide = 16 * kWarps, kBranchChannels = CHANNELS / count_branches<BRANCHES>();
static_assert(kSide == SQUARE_SIDE);

template <class Shape>
using Inputs = Plane<kSide + 2 * Shape::kMargin, kSide + 2 * Shape::kMargin>;

template <class... Shapes>
constexpr int get_shared_bytes() {
  int byte_count = 0;
  ((byte_count = maximum(byte_count, Inputs<Shapes>::kBytes)), ...);
  return byte_count;
}
constexpr int kSharedBytes = get_shared_bytes<BRANCHES>();

struct Arguments {
#if IS_CHANNEL_MAJOR
  ChannelMajorTensor<CHANNELS> x, out;
#else
  Tensor<const Element> x;
  Tensor<Element> out;
#endif
#if HAS_GATE
  ChannelMajorTensor<CHANNELS> gate;
#endif
  Size size;
  const SeparableWeights* weights;
};

// Starts the copy of the square at (top, left) with its margin. What no tap reaches is filled with zeros.
template <class Shape>
DEVICE void copy_inputs(const Arguments& arguments, const Inputs<Shape>& plane, int channel, int top, int left) {
  constexpr int kMargin = Shape::kMargin, kExtent = kSide + 2 * kMargin;
  const int width = arguments.size.width, begin = maximum(top - Shape::kHalo, 0);
  const int row_count = minimum(top + kSide + Shape::kHalo, int(arguments.size.height)) - begin;
  const auto has_row = [&](int row) { return is_within(top - kMargin + row - begin, row_count); };
#if IS_CHANNEL_MAJOR
  const int row = get_thread();
  if (row >= kExtent) return;
  constexpr int kFirst = 32 - kMargin;  // the margin's first column, from a multiple of 16
  const Element* const source = arguments.x.get_address(arguments.size, top - kMargin + row, left - 32, 128 * channel);
  UNROLL(octet, kExtent / 8) {
    const int column = kFirst + 8 * octet;
    copy_async<16>(plane.get_address(row, 8 * octet),
                   source + (column / 16 * arguments.x.kColumnStride + column / 8 % 2 * 64),
                   has_row(row) && is_within(left - 32 + column, width) ? 16 : 0);
  }
#else
  constexpr int kRowsPerStep = HAS_ALIGNED_ROWS ? kThreads / 16 : 1;
  const int column = HAS_ALIGNED_ROWS ? get_thread() % 16 * 8 : get_thread();
  const int first_row = HAS_ALIGNED_ROWS ? get_thread() / 16 : 0;
  if (column >= kExtent) return;
  const bool has_column = is_within(left - kMargin + column, width);
  const Tensor<const Element> origin = arguments.x.offset_to(top - kMargin + first_row, left - kMargin + column);
  const Element* source = origin.data + channel * origin.channel_stride;
  _Pragma("unroll 16") for (int step = 0; step < kExtent / kRowsPerStep; ++step) {
    const int row = first_row + step * kRowsPerStep;
    const bool is_inside = has_column && has_row(row);
    if constexpr (HAS_ALIGNED_ROWS) {
      copy_async<16>(plane.get_address(row, column), source, is_inside ? 16 : 0);
    } else {
      *reinterpret_cast<u16*>(plane.get_address(row, column)) = is_inside ? load_read_only(&source->bits) : 0;
    }
    source += kRowsPerStep * origin.row_stride;
  }
#endif
}

// Stores the tile `row` rows below `origin`, which is this lane's address in the warp's first tile.
DEVICE void store_channel_major_tile(Element* origin, const Size& size, int top, int row, uint4 tile) {
  const i64 stride = ChannelMajorTensor<CHANNELS>::get_row_stride(size);
  u32* const upper = reinterpret_cast<u32*>(origin + row / 8 * stride);
  u32* const lower = reinterpret_cast<u32*>(origin + row / 8 * stride + stride);
  upper[0] = tile.x, upper[32] = tile.z;
  if (top + row + 8 < int(size.height)) lower[0] = tile.y, lower[32] = tile.w;
}

template <class Shape>
DEVICE void convolve_square(const Arguments& arguments, int channel) {
  const Size& size = arguments.size;
  const SeparableWeights& weights = arguments.weights[channel];
  const int top = blockIdx.y * kSide, left = blockIdx.x / CHANNELS * kSide, column = 16 * get_warp(), x = left + column;
  const Inputs<Shape> plane{shared_memory};
  copy_inputs<Shape>(arguments, plane, channel, top, left);
  finish_copies();
  if (x >= int(size.width)) return;

  SeparableColumns<Shape> columns;
  UNROLL(step, Shape::kSteps - 1) columns.push_rows(weights, size, x, plane, 16 * step, column);
  UNROLL(tile, kSide / 16) {
    const int row = 16 * tile, y = top + row;
    if (y >= int(size.height)) return;
    columns.push_rows(weights, size, x, plane, row + 2 * Shape::kMargin, column);
    const uint4 filtered = columns.compute_tile(weights, size, y, x);
#if IS_CHANNEL_MAJOR
    const int offset = 128 * channel + 2 * get_lane();
    store_channel_major_tile(arguments.out.get_address(size, top, x, offset), size, top, row, filtered);
#else
    store_tile(arguments.out, size, channel, y, x, filtered);
#endif
#if HAS_GATE
    store_channel_major_tile(
        arguments.gate.get_address(size, top, x, offset), size, top, row,
        compute_gate_tile<Shape::kSize>(weights, plane, row + Shape::kMargin, column + Shape::kMargin));
#endif
  }
}

template <int kBranch, class Shape, class... Rest>
DEVICE void dispatch_branch(const Arguments& arguments, int channel) {
  if (sizeof...(Rest) == 0 || channel < (kBranch + 1) * kBranchChannels) {
    COUNT_POINT(kBranch + 1);
    convolve_square<Shape>(arguments, channel);
  } else if constexpr (sizeof...(Rest) > 0) {
    dispatch_branch<kBranch + 1, Rest...>(arguments, channel);
  }
}

KERNEL(kThreads, kSharedBytes) { dispatch_branch<0, BRANCHES>(arguments, blockIdx.x % CHANNELS); }

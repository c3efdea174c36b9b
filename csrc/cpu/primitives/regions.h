// Views of the input and output tensors, and their partition into per-thread regions.
//
// A task is one rectangle of one image. It recomputes its halo, so tasks never synchronize, and a pixel's result is
// independent of the partition.
#pragma once

#include "primitives/simd.h"

namespace srk::SRK_ISA {

constexpr Index kFloatsPerCacheLine = 16;

struct Range {
  Index begin, end;

  Index size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool contains(Index i) const { return begin <= i && i < end; }
  Range expand(Index margin) const { return {begin - margin, end + margin}; }
  Range shift(Index offset) const { return {begin + offset, end + offset}; }
  Range operator&(Range other) const { return {max(begin, other.begin), min(end, other.end)}; }
};

// The same row of several channels. Vector lanes hold consecutive pixels, so every channel count fills all lanes.
template <class T>
struct BasicRow {
  T* data;
  Index stride;

  T* operator[](Index channel) const { return data + channel * stride; }
  BasicRow shift(Index x) const { return {data + x, stride}; }
  BasicRow skip_channels(Index channel) const { return {(*this)[channel], stride}; }
};
using Row = BasicRow<float>;

struct Shape {
  Index batch_size, channel_count, height, width;

  static Shape read(KernelContext& context) {
    return {context.read_int("batch"), context.read_int("channels"), context.read_int("height"),
            context.read_int("width")};
  }
  Range rows() const { return {0, height}; }
  Range columns() const { return {0, width}; }
};

// An NCHW tensor with contiguous channels.
template <class T>
struct TensorView {
  T* data;
  Shape shape;
  Index first_row = 0;  // the y coordinate of the tensor's top row
  Index channel_stride = shape.height * shape.width;

  BasicRow<T> row(Index image_index, Index y, Index x) const {
    return {data + image_index * shape.channel_count * channel_stride + (y - first_row) * shape.width + x,
            channel_stride};
  }
  TensorView select_image(Index image_index) const {
    return {data + image_index * shape.channel_count * channel_stride,
            {1, shape.channel_count, shape.height, shape.width},
            first_row,
            channel_stride};
  }
  TensorView skip_channels(Index c) const { return {data + c * channel_stride, shape, first_row, channel_stride}; }
};
using InputView = TensorView<const float>;
using OutputView = TensorView<float>;

inline InputView read_input(KernelContext& context) { return {context.read_input_pointer("x"), Shape::read(context)}; }

inline OutputView read_output(KernelContext& context, Shape shape) {
  const OutputView out{context.read_output_pointer("out"), shape};
  advise_huge_pages(out.data, shape.batch_size * shape.channel_count * shape.height * shape.width);
  return out;
}

struct Region {
  Index image_index;
  Range rows, columns;
};

// The extra pixels that a kernel computes around those that it writes.
struct Overlap {
  Index margin;  // computed by every stage
  Index halo;    // computed in addition by the first stages, which are about a quarter of the work
  // Wider regions evict their ring buffers from the cache, and narrower ones recompute more halo.
  Index max_width = 448;
};

// The max_width of memory-bound kernels with small ring buffers, for which long rows give higher bandwidth.
constexpr Index kStreamingRegionWidth = 2048;

// Splits each image into the number of column strips that minimizes the work per thread, partitions the strips' rows
// among the threads, and runs body(region) on each part.
template <class Body>
void for_each_region(const KernelContext& context, Index image_count, Range rows, Index width, Overlap overlap,
                     const Body& body) {
  const Index thread_count = context.thread_count();
  const Index min_column_count = ceil_div(width, max(overlap.max_width, 8 * overlap.halo));
  const Index split_overhead = overlap.margin + ceil_div(overlap.halo, 4) + 1;  // pixels on each side
  Index column_count = min_column_count, min_cost = INT64_MAX;
  for (Index candidate = min_column_count;
       candidate <= max(min_column_count, min(min_column_count + thread_count - 1, width / 64)); ++candidate) {
    // A split between columns also leaves partial register tiles.
    const Index effective_width = ceil_div(width, candidate) + min(candidate - 1, 2) * split_overhead +
                                  (candidate > 1) * kTileVectors * kLanes + kLanes;
    const Index cost = effective_width * (ceil_div(image_count * candidate * rows.size(), thread_count) +
                                          min(thread_count - 1, 2) * split_overhead);
    if (cost < min_cost) min_cost = cost, column_count = candidate;
  }
  // Including its margins, a region is a whole number of cache lines wide.
  const Index region_width =
      round_up(ceil_div(width, column_count) + 2 * overlap.margin, kFloatsPerCacheLine) - 2 * overlap.margin;
  column_count = ceil_div(width, region_width);
  context.parallel_partition(image_count * column_count, rows.size(), [&](Index line, Index begin, Index end) {
    const Index left = line % column_count * region_width;
    body(Region{line / column_count, {rows.begin + begin, rows.begin + end}, {left, min(width, left + region_width)}});
  });
}

}  // namespace srk::SRK_ISA

// Bicubic interpolation, computed before a pixel shuffle. Each of the scale^2 phases is then a constant 4 x 4 filter on
// the low-resolution image, so the coordinates are exact at any width.
#pragma once

#include "primitives/regions.h"

namespace srk::SRK_ISA {

// One phase of PyTorch's bicubic filter (a = -0.75). Its first tap is `first_offset` pixels from the center.
struct CubicPhase {
  Index first_offset;
  float taps[4];

  static CubicPhase compute(Index phase, Index scale) {
    const double position = (phase + 0.5) / scale - 0.5;
    CubicPhase result{position < 0 ? -2 : -1, {}};
    for (int i = 0; i < 4; ++i) {
      const double a = -0.75, d = __builtin_fabs(result.first_offset + i - position);
      result.taps[i] = d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((d - 5) * d + 8) * d * a - 4 * a;
    }
    return result;
  }
};

inline void interleave(Row phases, Index scale, Index width, float* __restrict dst) {
  const auto copy = [&](auto count) {
    for (Index x = 0; x < width; ++x) {
      for (Index p = 0; p < count; ++p) dst[x * count + p] = phases[p][x];
    }
  };
  // With a constant count, the compiler vectorizes this with shuffles.
  scale <= 4 ? dispatch_constant<4>(scale, copy) : copy(scale);
}

class Bicubic {
 public:
  Bicubic(const InputView& image, Index scale, const Region& region)
      : image_(image),
        scale_(scale),
        region_(region),
        phases_(allocate_scratch<CubicPhase>(scale)),
        line_(allocate_scratch<float>(region.columns.size() + 4 + kLanes)) {
    for (Index phase = 0; phase < scale; ++phase) phases_[phase] = CubicPhase::compute(phase, scale);
    std::memset(line_, 0, (region.columns.size() + 4 + kLanes) * sizeof(float));
  }

  // Adds the interpolation of row y to `subpixels`, and stores their pixel shuffle to `out`.
  void add_and_store_row(Index y, Row subpixels, const OutputView& out) const {
    for (Index i = 0; i < image_.shape.channel_count * scale_; ++i) {
      const Index color = i / scale_, phase = i % scale_;
      const Row phases = subpixels.skip_channels(i * scale_);
      add_row(color, y, phase, phases);
      float* const dst = out.row(region_.image_index, y * scale_ + phase, region_.columns.begin * scale_)[color];
      interleave(phases, scale_, region_.columns.size(), dst);
    }
  }

 private:
  // Adds output row y * scale + phase of channel `color` to `subpixels`, which has one channel per horizontal phase.
  void add_row(Index color, Index y, Index phase, Row subpixels) const {
    const Range padded_columns = region_.columns.expand(2), valid_columns = padded_columns & image_.shape.columns();
    const CubicPhase vertical = phases_[phase];
    const float* rows[4];
    for (int i = 0; i < 4; ++i) {
      const Index row = max(0, min(y + vertical.first_offset + i, image_.shape.height - 1));
      rows[i] = image_.row(region_.image_index, row, valid_columns.begin)[color];
    }
    float* const line = line_ + (valid_columns.begin - padded_columns.begin);
    for_each_vector(valid_columns.size(), [&](Index x, Index count) {
      Vec sum = {};
      for (int i = 0; i < 4; ++i) sum += vertical.taps[i] * load(rows[i] + x, count);
      store(line + x, sum);
    });
    for (Index x = padded_columns.begin; x < valid_columns.begin; ++x) line[x - valid_columns.begin] = line[0];
    for (Index x = valid_columns.end; x < padded_columns.end; ++x) {
      line[x - valid_columns.begin] = line[valid_columns.size() - 1];
    }

    for (Index p = 0; p < scale_; ++p) {
      const CubicPhase horizontal = phases_[p];
      for (Index x = 0; x < region_.columns.size(); x += kLanes) {
        Vec sum = {};
        for (int i = 0; i < 4; ++i) sum += horizontal.taps[i] * load(line_ + 2 + horizontal.first_offset + i + x);
        store(subpixels[p] + x, load(subpixels[p] + x) + sum);
      }
    }
  }

  const InputView image_;
  const Index scale_;
  const Region region_;
  CubicPhase* const phases_;
  float* const line_;
};

}  // namespace srk::SRK_ISA

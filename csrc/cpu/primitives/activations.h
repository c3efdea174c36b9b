// Activations, with about the same accuracy as PyTorch's.
#pragma once

#include "primitives/simd.h"

namespace srk::SRK_ISA {

// gelu(x) = max(x, 0) - |x| Phi(-|x|), with Phi(-a) ~ (P(a) / Q(a))^4. The coefficients are a minimax fit with an
// absolute error of 1.6e-7 in GELU before rounding. The fourth power makes the tail vanish without a clamp, and the
// total cost is nine multiplications and a division. Above 1e19, where P overflows, the result is NaN.
SRK_INLINE Vec gelu(Vec x) {
  constexpr double kLeadingCoefficient = 0.0173123633269;  // making P monic saves a multiplication
  constexpr float p1 = -0.238425930777 / kLeadingCoefficient, p0 = 0.840896325117 / kLeadingCoefficient;
  constexpr float q5 = 0.000326111003225 / kLeadingCoefficient, q4 = 0.000166151396366 / kLeadingCoefficient,
                  q3 = 0.00206814156337 / kLeadingCoefficient, q2 = 0.0635441428421 / kLeadingCoefficient,
                  q1 = -0.0840721111883 / kLeadingCoefficient, q0 = 1 / kLeadingCoefficient;
  const Vec a = abs(x);
  const Vec root = ((a + p1) * a + p0) / (((((q5 * a + q4) * a + q3) * a + q2) * a + q1) * a + q0);
  const Vec square = root * root;
  const IntVec positive = (IntVec)x > 0 ? (IntVec)x : IntVec{};  // one instruction; a float comparison needs two
  return (Vec)positive - square * square * a;
}

// Requires |y| <= 87. Computes 2^n exp(r) with |r| <= ln(2) / 2, where a degree-6 Taylor series has an error of 1.2e-7.
SRK_INLINE Vec exp(Vec y) {
  constexpr float kRound = 0x1.8p23f + 127;  // adding it leaves the biased exponent n in the lowest bits
  const Vec rounded = y * 1.44269504f + kRound;
  const Vec r = y - (rounded - kRound) * 0.693147181f;
  const Vec series = (((((r * (1.f / 720) + 1.f / 120) * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f) * r + 1) * r + 1;
  return series * (Vec)(((IntVec)rounded & 0xff) << 23);
}

SRK_INLINE Vec sigmoid(Vec x) { return 1 / (exp(clamp_max(clamp_min(-x, -87), 87)) + 1); }

// Requires negative_slope <= 1.
SRK_INLINE Vec leaky_relu(Vec x, float negative_slope) { return x * negative_slope > x ? x * negative_slope : x; }

SRK_INLINE Vec hardswish(Vec x) { return x * clamp_max(clamp_min(x + 3, 0), 6) / 6; }

}  // namespace srk::SRK_ISA

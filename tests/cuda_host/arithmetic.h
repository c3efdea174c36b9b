// The instructions that one thread executes alone.
#pragma once

#include <math.h>

#include "emulator.h"

namespace emulator {

#ifdef __aarch64__
using Half = __fp16;
#else
using Half = _Float16;
#endif

inline unsigned to_bits(float value) { return __builtin_bit_cast(unsigned, value); }
inline float from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }

// Clears the low `bit_count` bits of the significand, rounding to nearest even.
inline float round_significand(float value, int bit_count) {
  if (isnan(value)) return NAN;
  const unsigned bits = to_bits(value), unit = 1u << bit_count;
  return from_bits((bits + unit / 2 - 1 + (bits >> bit_count & 1)) & -unit);
}

template <bool kIsBFloat16>
inline unsigned round_to_element(float value) {
  if (kIsBFloat16) return to_bits(round_significand(value, 16)) >> 16;
  const Half half = value;
  return __builtin_bit_cast(unsigned short, half);
}

template <bool kIsBFloat16>
float Arithmetic<kIsBFloat16>::to_float(unsigned short bits) {
  return kIsBFloat16 ? from_bits(unsigned(bits) << 16) : float(__builtin_bit_cast(Half, bits));
}

template <bool kIsBFloat16>
unsigned Arithmetic<kIsBFloat16>::pack(float low, float high) {
  return round_to_element<kIsBFloat16>(low) | round_to_element<kIsBFloat16>(high) << 16;
}

template <bool kIsBFloat16>
unsigned Arithmetic<kIsBFloat16>::multiply_pairs(unsigned a, unsigned b) {
  return pack(to_float(a) * to_float(b), to_float(a >> 16) * to_float(b >> 16));
}

unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int index = 0; index < 4; ++index) result |= (bytes >> (selector >> 4 * index & 7) * 8 & 0xff) << 8 * index;
  return result;
}

float minimum(float a, float b) { return a < b || isnan(b) ? a : b; }
float maximum(float a, float b) { return a > b || isnan(b) ? a : b; }

inline float flush_subnormal(float value) { return fabsf(value) < 0x1p-126f ? copysignf(0, value) : value; }

// Each approximation has about the largest error that the PTX manual allows: 2^-11 for tanh, else one or two ulps.
float tanh_approx(float value) { return round_significand(tanhf(value), 13); }
float rsqrt_approx(float value) { return round_significand(1 / sqrt(double(flush_subnormal(value))), 1); }
float reciprocal_approx(float value) { return flush_subnormal(round_significand(1 / flush_subnormal(value), 1)); }

}  // namespace emulator

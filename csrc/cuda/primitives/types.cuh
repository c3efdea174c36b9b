// Scalar types, for the device and for the host emulator.
#pragma once

using u16 = unsigned short;
using u32 = unsigned;
using i64 = long long;

struct Float16 {
  u16 bits;
};
struct BFloat16 {
  u16 bits;
};

template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;

using Element = ELEMENT;
constexpr bool kIsBFloat16 = kIsSame<Element, BFloat16>;

// A loop that is unrolled, so that `index` can select a register.
#define UNROLL(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)

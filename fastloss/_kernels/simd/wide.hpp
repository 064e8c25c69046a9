// A one-lane register of Extended, with xsimd's interface.
//
// The formulas run on it where float64 overflows, underflows or meets a bad value.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstring>

#include "extended_functions.hpp"

namespace simd {

struct WideMask {
  bool value = false;
  unsigned mask() const { return value; }
  friend WideMask operator&(WideMask a, WideMask b) { return {a.value && b.value}; }
  friend WideMask operator|(WideMask a, WideMask b) { return {a.value || b.value}; }
  friend WideMask operator~(WideMask a) { return {!a.value}; }
  friend bool any(WideMask a) { return a.value; }
  friend bool all(WideMask a) { return a.value; }
};

struct Wide {
  using value_type = Extended;
  using batch_bool_type = WideMask;
  static constexpr std::size_t size = 1;

  // The number's bytes. Moving them as one vector, not three fields, halves a formula's code.
#ifdef __GNUC__
  double __attribute__((vector_size(16))) bytes;
#else
  double bytes[2];
#endif

  Wide(double x = 0) : bytes{x, 0} {}
  Wide(Extended x) { std::memcpy(&bytes, &x, sizeof(x)); }
  static Wide load_unaligned(const Extended* from) {
    Wide x;
    std::memcpy(&x.bytes, from, sizeof(bytes));
    return x;
  }
  void store_unaligned(Extended* to) const { std::memcpy(to, &bytes, sizeof(bytes)); }
  Extended value() const {
    Extended x;
    store_unaligned(&x);
    return x;
  }
};

FASTLOSS_OUT_OF_LINE Wide operator+(Wide a, Wide b) { return a.value() + b.value(); }
FASTLOSS_OUT_OF_LINE Wide operator-(Wide a, Wide b) { return a.value() - b.value(); }
FASTLOSS_OUT_OF_LINE Wide operator*(Wide a, Wide b) { return a.value() * b.value(); }
FASTLOSS_OUT_OF_LINE Wide operator/(Wide a, Wide b) { return a.value() / b.value(); }
FASTLOSS_OUT_OF_LINE Wide operator-(Wide a) { return -a.value(); }
FASTLOSS_OUT_OF_LINE WideMask operator<(Wide a, Wide b) { return {a.value() < b.value()}; }
FASTLOSS_OUT_OF_LINE WideMask operator<=(Wide a, Wide b) { return {a.value() <= b.value()}; }
FASTLOSS_OUT_OF_LINE WideMask operator==(Wide a, Wide b) { return {a.value() == b.value()}; }
inline WideMask operator>(Wide a, Wide b) { return b < a; }
inline WideMask operator>=(Wide a, Wide b) { return b <= a; }
inline WideMask operator!=(Wide a, Wide b) { return ~(a == b); }

inline Wide select(WideMask mask, Wide yes, Wide no) { return mask.value ? yes : no; }
FASTLOSS_OUT_OF_LINE Wide fma(Wide a, Wide b, Wide c) { return a * b + c; }
FASTLOSS_OUT_OF_LINE Wide fnma(Wide a, Wide b, Wide c) { return c - a * b; }
FASTLOSS_OUT_OF_LINE Wide max(Wide a, Wide b) { return select((a < b) | (a != a), b, a); }
FASTLOSS_OUT_OF_LINE Wide min(Wide a, Wide b) { return select((b < a) | (a != a), b, a); }
FASTLOSS_OUT_OF_LINE Wide abs(Wide a) { return absolute(a.value()); }
FASTLOSS_OUT_OF_LINE Wide sqrt(Wide a) { return square_root(a.value()); }
FASTLOSS_OUT_OF_LINE Wide nearbyint(Wide a) { return nearest_whole(a.value()); }

FASTLOSS_OUT_OF_LINE Wide wide_exp(Wide x) { return extended::exp(x.value()); }
FASTLOSS_OUT_OF_LINE Wide wide_expm1(Wide x) { return extended::expm1(x.value()); }
FASTLOSS_OUT_OF_LINE Wide wide_log(Wide x) { return extended::log(x.value()); }
FASTLOSS_OUT_OF_LINE Wide wide_log1p(Wide x) { return extended::log1p(x.value()); }
FASTLOSS_OUT_OF_LINE Wide wide_pow(Wide x, Wide y) { return extended::pow(x.value(), y.value()); }

}  // namespace simd

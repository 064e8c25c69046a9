// A one-lane register of long double, with xsimd's interface.
//
// The formulas run on it where float64 overflows or meets an infinity, a NaN or a bad value.
#pragma once

#include <cmath>
#include <cstddef>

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
  using value_type = long double;
  using batch_bool_type = WideMask;
  static constexpr std::size_t size = 1;
  long double value;

  Wide(long double x = 0) : value(x) {}
  static Wide load_unaligned(const long double* from) { return *from; }
  void store_unaligned(long double* to) const { *to = value; }
  long double get(std::size_t) const { return value; }

  friend Wide operator+(const Wide& a, const Wide& b) { return a.value + b.value; }
  friend Wide operator-(const Wide& a, const Wide& b) { return a.value - b.value; }
  friend Wide operator*(const Wide& a, const Wide& b) { return a.value * b.value; }
  friend Wide operator/(const Wide& a, const Wide& b) { return a.value / b.value; }
  friend Wide operator-(const Wide& a) { return -a.value; }
  friend WideMask operator<(const Wide& a, const Wide& b) { return {a.value < b.value}; }
  friend WideMask operator<=(const Wide& a, const Wide& b) { return {a.value <= b.value}; }
  friend WideMask operator>(const Wide& a, const Wide& b) { return {a.value > b.value}; }
  friend WideMask operator>=(const Wide& a, const Wide& b) { return {a.value >= b.value}; }
  friend WideMask operator==(const Wide& a, const Wide& b) { return {a.value == b.value}; }
  friend WideMask operator!=(const Wide& a, const Wide& b) { return {a.value != b.value}; }

  friend Wide select(WideMask mask, const Wide& yes, const Wide& no) {
    return mask.value ? yes : no;
  }
  // Not fused: fmal is a slow library routine.
  friend Wide fma(const Wide& a, const Wide& b, const Wide& c) { return a * b + c; }
  friend Wide fnma(const Wide& a, const Wide& b, const Wide& c) { return c - a * b; }
  friend Wide max(const Wide& a, const Wide& b) { return std::fmax(a.value, b.value); }
  friend Wide min(const Wide& a, const Wide& b) { return std::fmin(a.value, b.value); }
  friend Wide abs(const Wide& a) { return std::fabs(a.value); }
  friend Wide sqrt(const Wide& a) { return std::sqrt(a.value); }
  friend Wide nearbyint(const Wide& a) { return std::rint(a.value); }
};

inline Wide wide_exp(const Wide& x) { return std::exp(x.value); }
inline Wide wide_log(const Wide& x) { return std::log(x.value); }
inline Wide wide_log1p(const Wide& x) { return std::log1p(x.value); }

}  // namespace simd

// exp, log and their relatives on Extended, to about 64 bits, with C's results at the limits.
//
// Method: reduce the range by powers of two, then a Taylor series whose small terms are doubles.
#pragma once

#include "extended.hpp"

namespace simd::extended {

// The head is short, so that its product with an exponent is exact.
constexpr double ln2_head = 0.6931471803691238, ln2_tail = 1.9082149292705877e-10;

// For |r| up to 0.35.
FASTLOSS_OUT_OF_LINE Extended expm1_series(Extended r) {
  const double rough = r;
  double rest = 0;
  for (int n = 17; n > 4; --n) rest = (1 + rest) * (rough * (1.0 / n));
  return r + r * r * (r * (r * (Extended(1.0) + rest) + 4.0) + 12.0) / 24.0;
}

// For 1 + f within a factor of sqrt(2) of 1: 2 atanh(s) at s = f / (2 + f).
FASTLOSS_OUT_OF_LINE Extended log1p_series(Extended f) {
  const Extended twice = shifted(f / (f + 2.0), 1), w = shifted(twice * twice, -2);
  const double rough = w;
  double rest = 0;
  for (int n = 29; n > 5; n -= 2) rest = (rest + 15.0 / n) * rough;
  return twice + twice * w * (w * (Extended(3.0) + rest) + 5.0) / 15.0;
}

FASTLOSS_OUT_OF_LINE Extended exp(Extended x) {
  const double rough = x;
  if (!(std::fabs(rough) < Extended::exponent_limit)) return std::exp(rough);
  const double n = std::nearbyint(rough * 1.4426950408889634);
  return shifted(expm1_series((x - n * ln2_head) - n * ln2_tail) + 1.0, int(n));
}

FASTLOSS_OUT_OF_LINE Extended expm1(Extended x) {
  if (x.head == 0) return x;
  return std::fabs(double(x)) < 0.35 ? expm1_series(x) : exp(x) - 1.0;
}

FASTLOSS_OUT_OF_LINE Extended log(Extended x) {
  if (!is_regular(x) || x.head < 0) return std::log(x.head);
  const Parts a = parts_of(x);
  const int n = a.exponent + (a.head > 1.4142135623730951);
  return (log1p_series(shifted(x, -n) - 1.0) + n * ln2_tail) + n * ln2_head;
}

FASTLOSS_OUT_OF_LINE Extended log1p(Extended x) {
  const double rough = x;
  if (x.head == 0) return x;
  return -0.29 < rough && rough < 0.41 ? log1p_series(x) : log(x + 1.0);
}

FASTLOSS_OUT_OF_LINE Extended pow(Extended x, Extended y) {
  const Extended size = absolute(x), half = shifted(y, -1);
  const bool is_whole = nearest_whole(y) == y, is_odd = is_whole && nearest_whole(half) != half;
  if (x < 0 && isfinite(x) && !is_whole) return std::numeric_limits<double>::quiet_NaN();
  Extended result = y == 0 || size == 1 ? Extended(1.0) : exp(y * log(size));
  // Dropping the digits that are noise makes a power such as 3^2 exact.
  result.tail = float(std::nearbyint(result.tail * 0x1p64) * 0x1p-64);
  return is_odd && std::signbit(x.head) ? -result : result;
}

}  // namespace simd::extended

// A number with 77 bits and an exponent of its own, for whatever float64 cannot hold.
//
// It is made of doubles alone, so every platform gives one answer: `long double` is only a double
// on Windows and Arm macOS. It converts to and from the built-in numbers as they do to each other.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

// Every formula has a copy on this type, which must stay small and quick to compile.
#ifdef _MSC_VER
#define FASTLOSS_OUT_OF_LINE __declspec(noinline) inline
#else
#define FASTLOSS_OUT_OF_LINE __attribute__((noinline, const)) inline
#endif

namespace simd {

FASTLOSS_OUT_OF_LINE double to_double(double head, int exponent) { return std::ldexp(head, exponent); }

// (head + tail * binade) * 2^exponent, where the binade is the power of two at or below |head|.
// A number that is a normal double once rounded has that as its head, and the exponent 0. Any other
// result has a head in [1, 2). A double, of whatever kind, is its own head.
struct Extended {
  double head;
  float tail;
  std::int32_t exponent;

  static constexpr int exponent_limit = 16384;  // Beyond it, results are 0 or infinite.

  Extended() = default;
  constexpr Extended(double first, float second, std::int32_t power)
      : head(first), tail(second), exponent(power) {}
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>> Extended(T x);
  operator double() const { return exponent ? to_double(head, exponent) : head; }
};

namespace extended {

struct Pair {  // An unevaluated sum.
  double head, tail;
};

struct Parts {  // (head + tail) * 2^exponent, with |head| in [1, 2).
  double head, tail;
  int exponent;
};

inline std::uint64_t bits_of(double x) {
  std::uint64_t bits;
  std::memcpy(&bits, &x, sizeof(x));
  return bits;
}

inline double from_bits(std::uint64_t bits) {
  double x;
  std::memcpy(&x, &bits, sizeof(x));
  return x;
}

inline int binade_of(double x) { return int(bits_of(x) >> 52 & 2047) - 1023; }
inline double power_of_two(int n) { return from_bits(std::uint64_t(n + 1023) << 52); }
inline double in_binade(double x, int n) {
  return from_bits((bits_of(x) & ~(2047ull << 52)) | std::uint64_t(n + 1023) << 52);
}

// Neither 0, infinite nor NaN. Otherwise the heads alone give an operation's result.
inline bool is_regular(Extended x) { return (bits_of(x.head) << 1) - 1 < (2047ull << 53) - 1; }

inline Pair exact_sum(double a, double b) {
  const double sum = a + b, from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

// Dekker's, to 104 bits. Fused operations would make the result depend on the instruction set.
inline Pair exact_product(double a, double b) {
  const double a_high = from_bits(bits_of(a) >> 27 << 27), a_low = a - a_high;
  const double b_high = from_bits(bits_of(b) >> 27 << 27), b_low = b - b_high, product = a * b;
  return {product, (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low};
}

inline Parts parts_of(Extended x) {
  if (binade_of(x.head) == -1023) x.head *= 0x1p64, x.exponent -= 64;
  return {in_binade(x.head, 0), x.tail, x.exponent + binade_of(x.head)};
}

// (head + tail) * 2^exponent, for a sum of moderate size whose tail is the smaller term.
inline Extended joined(double head, double tail, int exponent) {
  const double sum = head + tail;
  if (sum == 0) return 0.0;
  const int binade = binade_of(sum);
  const float rest = float((tail - (sum - head)) * power_of_two(-binade));
  exponent += binade;
  if (-1022 <= exponent && exponent <= 1023) return {in_binade(sum, exponent), rest, 0};
  if (std::abs(exponent) < Extended::exponent_limit) return {in_binade(sum, 0), rest, exponent};
  return std::copysign(exponent < 0 ? 0.0 : std::numeric_limits<double>::infinity(), sum);
}

FASTLOSS_OUT_OF_LINE Extended sum(Extended x, Extended y) {
  if (!is_regular(x) || !is_regular(y)) {
    if (x.head == 0 && y.head != 0) return y;
    return y.head == 0 && x.head != 0 ? x : Extended(x.head + y.head);
  }
  Parts a = parts_of(x), b = parts_of(y);
  if (a.exponent < b.exponent) std::swap(a, b);
  const double shift = a.exponent - b.exponent > 120 ? 0 : power_of_two(b.exponent - a.exponent);
  const Pair heads = exact_sum(a.head, b.head * shift);
  return joined(heads.head, heads.tail + (a.tail + b.tail * shift), a.exponent);
}

FASTLOSS_OUT_OF_LINE Extended product(Extended x, Extended y) {
  if (!is_regular(x) || !is_regular(y)) return x.head * y.head;
  const Parts a = parts_of(x), b = parts_of(y);
  const Pair heads = exact_product(a.head, b.head);
  return joined(heads.head, heads.tail + (a.head * b.tail + a.tail * b.head), a.exponent + b.exponent);
}

FASTLOSS_OUT_OF_LINE Extended quotient(Extended x, Extended y) {
  if (!is_regular(x) || !is_regular(y)) return x.head / y.head;
  const Parts a = parts_of(x), b = parts_of(y);
  const double head = a.head / b.head, inverse = 1 / b.head;
  const Pair back = exact_product(head, b.head);
  const double left = ((a.head - back.head) - back.tail) + (a.tail - head * b.tail);
  return joined(head, left * inverse, a.exponent - b.exponent);
}

FASTLOSS_OUT_OF_LINE Pair ordered_slowly(Extended x, Extended y) {
  if (!is_regular(x) || !is_regular(y)) return {x.head, y.head};
  const Parts a = parts_of(x), b = parts_of(y);
  if (a.exponent != b.exponent) return a.exponent > b.exponent ? Pair{a.head, 0} : Pair{0, b.head};
  return a.head != b.head ? Pair{a.head, b.head} : Pair{a.tail, b.tail};
}

// Two doubles that compare as x and y do.
inline Pair ordered(Extended x, Extended y) {
  if (x.exponent | y.exponent) return ordered_slowly(x, y);
  return x.head != y.head ? Pair{x.head, y.head} : Pair{x.tail, y.tail};
}

}  // namespace extended

// x * 2^n
FASTLOSS_OUT_OF_LINE Extended shifted(Extended x, int n) {
  if (!extended::is_regular(x)) return x;
  const extended::Parts a = extended::parts_of(x);
  return extended::joined(a.head, a.tail, a.exponent + n);
}

// The n with |x| in [2^(n - 1), 2^n) once rounded, as frexp's. It is 0 for 0, infinities and NaN.
inline int binary_exponent(Extended x) {
  return extended::is_regular(x) ? extended::parts_of(x).exponent + 1 : 0;
}

// For NumPy's arrays of the type, whatever its range here. It needs none of the library's functions.
FASTLOSS_OUT_OF_LINE Extended from_long_double(long double x) {
  int exponent = 0;
  if (x == 0 || x - x != 0) return double(x);
  for (; x > 0x1p500 || x < -0x1p500; exponent += 500) x *= 0x1p-500;
  for (; x < 0x1p-500 && x > -0x1p-500; exponent -= 500) x *= 0x1p500;
  return extended::joined(double(x), double(x - double(x)), exponent);
}

template <class T> FASTLOSS_OUT_OF_LINE Extended from_integer(T x) {
  return extended::sum(double(x - x % 2048), double(x % 2048));
}

template <class T, class> inline Extended::Extended(T x) : head(double(x)), tail(0), exponent(0) {
  if constexpr (std::is_same_v<T, long double>) {
    *this = from_long_double(x);
  } else if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    if (std::fabs(head) >= 0x1p53) *this = from_integer(x);
  }
}

inline Extended operator-(Extended x) { return {-x.head, -x.tail, x.exponent}; }

// As templates these are exact matches, which the built-in operators on doubles are not.
template <class A, class B, class Result>
using IfExtended = std::enable_if_t<
    (std::is_same_v<A, Extended> && (std::is_same_v<B, Extended> || std::is_arithmetic_v<B>)) ||
        (std::is_arithmetic_v<A> && std::is_same_v<B, Extended>),
    Result>;

#define FASTLOSS_ARITHMETIC(op, result) \
  template <class A, class B> inline IfExtended<A, B, Extended> operator op(A a, B b) { return result; } \
  template <class B> inline Extended& operator op##=(Extended& a, B b) { return a = a op b; }
#define FASTLOSS_COMPARISON(op) \
  template <class A, class B> inline IfExtended<A, B, bool> operator op(A a, B b) { \
    const extended::Pair pair = extended::ordered(a, b); \
    return pair.head op pair.tail; \
  }
FASTLOSS_ARITHMETIC(+, extended::sum(a, b))
FASTLOSS_ARITHMETIC(-, extended::sum(a, -Extended(b)))
FASTLOSS_ARITHMETIC(*, extended::product(a, b))
FASTLOSS_ARITHMETIC(/, extended::quotient(a, b))
FASTLOSS_COMPARISON(<)
FASTLOSS_COMPARISON(<=)
FASTLOSS_COMPARISON(>)
FASTLOSS_COMPARISON(>=)
FASTLOSS_COMPARISON(==)
FASTLOSS_COMPARISON(!=)
#undef FASTLOSS_ARITHMETIC
#undef FASTLOSS_COMPARISON

inline double head_of(Extended x) { return x.head; }
inline bool isfinite(Extended x) { return std::isfinite(x.head); }
inline Extended absolute(Extended x) { return std::signbit(x.head) ? -x : x; }

FASTLOSS_OUT_OF_LINE Extended square_root(Extended x) {
  if (!extended::is_regular(x) || x.head < 0) return std::sqrt(x.head);
  extended::Parts a = extended::parts_of(x);
  if (a.exponent % 2) a = {2 * a.head, 2 * a.tail, a.exponent - 1};
  const double head = std::sqrt(a.head);
  const extended::Pair back = extended::exact_product(head, head);
  const double left = ((a.head - back.head) - back.tail) + a.tail;
  return extended::joined(head, left / (2 * head), a.exponent / 2);
}

// A whole number at most a half away.
FASTLOSS_OUT_OF_LINE Extended nearest_whole(Extended x) {
  if (binary_exponent(x) > 100) return x;
  const double whole = std::nearbyint(double(x));
  if (!extended::is_regular(x) || std::fabs(whole) < 0x1p52) return whole;
  return Extended(whole) + std::nearbyint(double(x - whole));
}

}  // namespace simd

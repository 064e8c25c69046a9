// The AVX-512 instructions that LLVM cannot build from AVX2, lane by lane, under LLVM's names.
// A kernel that needs another one fails to load, with its name in the error.
//
// The kernels use none of these with a mask or a rounding mode, so those arguments are left out.
#include <cmath>
#include <cstdint>

template <class T> using Register [[gnu::vector_size(64)]] = T;
using PS = Register<float>;
using PD = Register<double>;
using D = Register<std::uint32_t>;
using Q = Register<std::uint64_t>;

template <class T> T significand(T x, int control) {
  if (control != 0b1100) __builtin_trap();  // Only [1, 2), without a sign, and NaN below zero.
  if (!(x >= 0)) return NAN;
  return x == 0 || std::isinf(x) ? 1 : std::scalbn(x, -std::ilogb(x));
}

// As far from the truth as the specification allows: up to 2^-14.
template <class T> T rough_inverse_root(T x) {
  int exponent;
  const double fraction = std::frexp(1 / std::sqrt(double(x)), &exponent);
  return T(std::ldexp(std::trunc(fraction * 0x1p15), exponent - 15));
}

template <class T> T rounded(T x, int control) {
  switch (control & ~8) {  // That bit only silences an exception.
    case 0: case 4: return std::nearbyint(x);
    case 1: return std::floor(x);
    case 2: return std::ceil(x);
    case 3: return std::trunc(x);
    default: __builtin_trap();
  }
}

template <class T> T truth_table(T a, T b, T c, int table) {
  T result = 0;
  for (int row = 0; row < 8; ++row)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

// `lane` is an expression for lane i of n.
#define INSTRUCTION(name, Result, parameters, lane) NUMBERED(__COUNTER__, name, Result, parameters, lane)
#define NUMBERED(...) DEFINE(__VA_ARGS__)
#define DEFINE(number, name, Result, parameters, lane)             \
  Result instruction##number parameters __asm__("avx512." name);  \
  Result instruction##number parameters {                          \
    Result result;                                                 \
    constexpr unsigned n = sizeof(result) / sizeof(result[0]);     \
    for (unsigned i = 0; i < n; ++i) result[i] = lane;             \
    return result;                                                 \
  }

#define PERMUTATIONS(one, two, V, Indices)                                           \
  INSTRUCTION("permvar." one ".512", V, (V a, Indices at), a[at[i] % n])             \
  INSTRUCTION("vpermi2var." two ".512", V, (V a, Indices at, V b), (at[i] & n ? b : a)[at[i] % n])

#define OF_FLOATS(type, V)                                                                       \
  INSTRUCTION("max." type ".512", V, (V a, V b), a[i] > b[i] ? a[i] : b[i])                      \
  INSTRUCTION("min." type ".512", V, (V a, V b), a[i] < b[i] ? a[i] : b[i])                      \
  INSTRUCTION("mask.getexp." type ".512", V, (V a), std::logb(a[i]))                             \
  INSTRUCTION("mask.getmant." type ".512", V, (V a, int control), significand(a[i], control))    \
  INSTRUCTION("mask.rndscale." type ".512", V, (V a, int control), rounded(a[i], control))       \
  INSTRUCTION("rsqrt14." type ".512", V, (V a), rough_inverse_root(a[i]))

#define OF_INTEGERS(type, V)                                                                     \
  INSTRUCTION("pslli." type ".512", V, (V a, unsigned by), by < 512 / n ? a[i] << by : 0)        \
  INSTRUCTION("psrli." type ".512", V, (V a, unsigned by), by < 512 / n ? a[i] >> by : 0)        \
  INSTRUCTION("pternlog." type ".512", V, (V a, V b, V c, int table), truth_table(a[i], b[i], c[i], table))

PERMUTATIONS("sf", "ps", PS, D)
PERMUTATIONS("df", "pd", PD, Q)
PERMUTATIONS("si", "d", D, D)
PERMUTATIONS("di", "q", Q, Q)
OF_FLOATS("ps", PS)
OF_FLOATS("pd", PD)
OF_INTEGERS("d", D)
OF_INTEGERS("q", Q)

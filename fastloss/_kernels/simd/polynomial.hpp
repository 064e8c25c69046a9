// Polynomials whose coefficients are arguments, lowest power first, so that they unroll.
#pragma once

#include "registers.hpp"

namespace simd {

template <class V, class... Rest> XSIMD_INLINE V horner(const V& x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return as<V>(first);
  else return mul_add(horner(x, rest...), x, first);
}

// Horner's rule in x^2 on pairs of terms: a chain half as long, which a CPU overlaps better.
template <class V, class... Rest>
XSIMD_INLINE V in_pairs(const V& x, const V& square, double first, double second, Rest... rest) {
  const V pair = mul_add(x, second, first);
  if constexpr (sizeof...(rest) == 0) return pair;
  else if constexpr (sizeof...(rest) == 1) return mul_add(square, rest..., pair);
  else return mul_add(in_pairs(x, square, rest...), square, pair);
}

// The first term is added last, so that the large part of the sum is rounded only once.
template <class V, class... Rest> XSIMD_INLINE V polynomial(const V& x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) < 4) return horner(x, first, rest...);
  else return mul_add(in_pairs(x, x * x, rest...), x, first);
}

template <class V> struct Secant {
  V value;  // P(v)
  V slope;  // (P(u) - P(v)) / (u - v), found with no subtraction.
};

template <class V, class... Rest>
XSIMD_INLINE Secant<V> secant(const V& u, const V& v, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 1) {
    return {horner(v, first, rest...), as<V>(rest...)};
  } else {
    const Secant<V> higher = secant(u, v, rest...);
    return {mul_add(higher.value, v, first), mul_add(higher.slope, u, higher.value)};
  }
}

}  // namespace simd

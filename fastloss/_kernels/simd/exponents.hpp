// A float's bits and exponent, for exp and log. Not for Wide.
#pragma once

#include "registers.hpp"

namespace simd {

template <class V> constexpr int fraction_bits = std::numeric_limits<Scalar<V>>::digits - 1;

#if defined(__aarch64__)  // The compiler's own vectors: xsimd 13's NEON casts and shifts are calls.
template <class V> XSIMD_INLINE auto bits_of(const V& x) {
  return (typename xsimd::batch<Bits<V>>::register_type)x.data;
}
template <class V, class B> XSIMD_INLINE V from_bits(const B& bits) {
  return (typename V::register_type)bits;
}
#else
template <class V> XSIMD_INLINE auto bits_of(const V& x) { return xsimd::bitwise_cast<Bits<V>>(x); }
template <class V, class B> XSIMD_INLINE V from_bits(const B& bits) {
  return xsimd::bitwise_cast<Scalar<V>>(bits);
}
#endif

template <class V> XSIMD_INLINE V or_bits(const V& a, const V& b) { return a | b; }
template <class V> XSIMD_INLINE V add_bits(const V& a, const V& b) {
  if constexpr (is_bundle<V>) return {add_bits(a.low, b.low), add_bits(a.high, b.high)};
  else return from_bits<V>(bits_of(a) + bits_of(b));
}
template <class V> XSIMD_INLINE V subtract_bits(const V& a, const V& b) {
  if constexpr (is_bundle<V>) return {subtract_bits(a.low, b.low), subtract_bits(a.high, b.high)};
  else return from_bits<V>(bits_of(a) - bits_of(b));
}
template <class V> XSIMD_INLINE V low_bits_to_exponent(const V& x) {
  if constexpr (is_bundle<V>) return {low_bits_to_exponent(x.low), low_bits_to_exponent(x.high)};
  else return from_bits<V>(bits_of(x) << fraction_bits<V>);
}
template <class V> XSIMD_INLINE V exponent_to_low_bits(const V& x) {
  if constexpr (is_bundle<V>) return {exponent_to_low_bits(x.low), exponent_to_low_bits(x.high)};
  else return from_bits<V>(bits_of(x) >> fraction_bits<V>);
}

// AVX-512 has one instruction for each of the following. Elsewhere they must not be called.
constexpr bool has_exponent_instructions = XSIMD_WITH_AVX512F;

// 2^(n/16), for n in the low bits of x, plus 16 times the exponent's bias.
template <class V> XSIMD_INLINE V sixteenths_to_power(const V& x) {
  if constexpr (is_bundle<V>) {
    return {sixteenths_to_power(x.low), sixteenths_to_power(x.high)};
  } else {
#if XSIMD_WITH_AVX512F
    alignas(64) static constexpr Scalar<V> roots[16] = {
#define FASTLOSS_ROOTS(a, b, c, d) Scalar<V>(a), Scalar<V>(b), Scalar<V>(c), Scalar<V>(d)
        FASTLOSS_ROOTS(1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916),
        FASTLOSS_ROOTS(1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927),
        FASTLOSS_ROOTS(1.4142135623730951, 1.4768261459394993, 1.5422108254079407, 1.6104903319492543),
        FASTLOSS_ROOTS(1.681792830507429, 1.7562521603732995, 1.8340080864093424, 1.9152065613971474),
#undef FASTLOSS_ROOTS
    };
    // The exponent comes from x and the fraction from the table: 0xe4 selects bit by bit.
    if constexpr (V::size == 16) {
      const __m512i n = _mm512_castps_si512(x);
      const __m512i root = _mm512_permutexvar_epi32(n, _mm512_load_si512(roots));
      return _mm512_castsi512_ps(
          _mm512_ternarylogic_epi32(root, _mm512_slli_epi32(n, 19), _mm512_set1_epi32(0x7fffff), 0xe4));
    } else {
      const __m512i n = _mm512_castpd_si512(x);
      const __m512i root =
          _mm512_permutex2var_epi64(_mm512_load_si512(roots), n, _mm512_load_si512(roots + 8));
      return _mm512_castsi512_pd(_mm512_ternarylogic_epi64(
          root, _mm512_slli_epi64(n, 48), _mm512_set1_epi64(0xfffffffffffff), 0xe4));
    }
#else
    return x;
#endif
  }
}

// x = significand * 2^exponent, with the significand in [1, 2), or NaN for a negative x.
// Zero has the significand 1 and the exponent -inf.

#if XSIMD_WITH_AVX512F
constexpr auto zero_or_nan = _MM_MANTISSA_SIGN_ENUM(_MM_MANT_SIGN_zero | _MM_MANT_SIGN_nan);
#endif

template <class V> XSIMD_INLINE V significand_of(const V& x) {
  if constexpr (is_bundle<V>) return {significand_of(x.low), significand_of(x.high)};
#if XSIMD_WITH_AVX512F
  else if constexpr (V::size == 16) return _mm512_getmant_ps(x, _MM_MANT_NORM_1_2, zero_or_nan);
  else return _mm512_getmant_pd(x, _MM_MANT_NORM_1_2, zero_or_nan);
#else
  else return x;
#endif
}

template <class V> XSIMD_INLINE V exponent_of(const V& x) {
  if constexpr (is_bundle<V>) return {exponent_of(x.low), exponent_of(x.high)};
#if XSIMD_WITH_AVX512F
  else if constexpr (V::size == 16) return _mm512_getexp_ps(x);
  else return _mm512_getexp_pd(x);
#else
  else return x;
#endif
}

// 1 / sqrt(x), to 14 bits.
template <class V> XSIMD_INLINE V rough_inverse_root(const V& x) {
  if constexpr (is_bundle<V>) return {rough_inverse_root(x.low), rough_inverse_root(x.high)};
#if XSIMD_WITH_AVX512F
  else if constexpr (V::size == 16) return _mm512_rsqrt14_ps(x);
  else return _mm512_rsqrt14_pd(x);
#else
  else return x;
#endif
}

}  // namespace simd

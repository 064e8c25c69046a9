// The only file that knows xsimd: what Cython cannot reach by declaration alone.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#if defined(__aarch64__) && !defined(__clang__)
// xsimd 13 picks each NEON intrinsic from a tuple of pointers. GCC folds that in time only inside
// ordinary inline functions; inside forced ones, every float32 addition becomes a call.
#include <xsimd/config/xsimd_inline.hpp>
#pragma push_macro("XSIMD_INLINE")
#undef XSIMD_INLINE
#define XSIMD_INLINE inline
#include <xsimd/xsimd.hpp>
#pragma pop_macro("XSIMD_INLINE")
#else
#include <xsimd/xsimd.hpp>
#endif

#include "bundle.hpp"
#include "wide.hpp"

namespace simd {

// A module asks for bundles with a `distutils: define_macros` comment. They gain about a fifth
// with AVX-512's 32 registers, and nothing with AVX2's 16.
#if defined(FASTLOSS_BUNDLES) && XSIMD_WITH_AVX512F
template <class T> using Native = Bundle<Bundle<xsimd::batch<T>>>;
#else
template <class T> using Native = xsimd::batch<T>;
#endif

template <class T> struct RegisterOf { using type = Native<T>; };
template <> struct RegisterOf<long double> { using type = Wide; };
template <class T> using Reg = typename RegisterOf<T>::type;
template <class V> using Scalar = typename V::value_type;
template <class V> using Mask = typename V::batch_bool_type;
template <class V> using Bits = xsimd::as_unsigned_integer_t<Scalar<V>>;
template <class V> constexpr bool is_wide = std::is_same_v<V, Wide>;

// A register from a register or from a number, so that formulas can pass either.
template <class V, class X> XSIMD_INLINE V as(const X& x) {
  if constexpr (std::is_same_v<V, X>) return x;
  else return V(Scalar<V>(x));
}

template <class V, class X> XSIMD_INLINE V splat(const V&, X x) { return as<V>(x); }
template <class V> XSIMD_INLINE std::ptrdiff_t width(const V&) { return V::size; }
template <class V> XSIMD_INLINE std::ptrdiff_t itemsize(const V&) { return sizeof(Scalar<V>); }

template <class V> XSIMD_INLINE V lane_numbers(const V&) {
  static constexpr Scalar<V> numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  if constexpr (is_bundle<V>) {
    const auto low = lane_numbers(typename V::half_type());
    return {low, low + Scalar<V>(V::size / 2)};
  } else {
    return V::load_unaligned(numbers);
  }
}

// Memory. Offsets count elements.

template <class V> XSIMD_INLINE V load(const V&, const void* base, std::ptrdiff_t at) {
  return V::load_unaligned(static_cast<const Scalar<V>*>(base) + at);
}

template <class V> XSIMD_INLINE void store(const V& lanes, void* base, std::ptrdiff_t at) {
  lanes.store_unaligned(static_cast<Scalar<V>*>(base) + at);
}

template <class V> XSIMD_INLINE V broadcast(const V&, const void* base, std::ptrdiff_t at) {
  return V(static_cast<const Scalar<V>*>(base)[at]);
}

// The first `count` lanes from memory and the rest from `fill`; touches nothing beyond them.
template <class V>
XSIMD_INLINE V load_first(const V& fill, const void* base, std::ptrdiff_t at, std::ptrdiff_t count) {
  const auto* from = static_cast<const Scalar<V>*>(base) + at;
  if constexpr (is_wide<V>) return count > 0 ? V(*from) : fill;
  else if constexpr (is_bundle<V>) {
    constexpr std::ptrdiff_t half = V::size / 2;
    if (count <= half) return {load_first(fill.low, from, 0, count), fill.high};
    return {load(fill.low, from, 0), load_first(fill.high, from, half, count - half)};
  }
#if XSIMD_WITH_AVX512F
  else if constexpr (V::size == 16) return _mm512_mask_loadu_ps(fill, (1u << count) - 1, from);
  else return _mm512_mask_loadu_pd(fill, (1u << count) - 1, from);
#elif XSIMD_WITH_AVX2
  else {
    const auto inside = lane_numbers(fill) < as<V>(count);
    if constexpr (V::size == 8)
      return xsimd::select(inside, V(_mm256_maskload_ps(from, _mm256_castps_si256(inside))), fill);
    else
      return xsimd::select(inside, V(_mm256_maskload_pd(from, _mm256_castpd_si256(inside))), fill);
  }
#else
  else {
    auto lane = [&](int i) { return i < count ? from[i] : fill.get(i); };
    if constexpr (V::size == 4) return V(lane(0), lane(1), lane(2), lane(3));
    else return V(lane(0), lane(1));
  }
#endif
}

template <class V>
XSIMD_INLINE void store_first(const V& lanes, void* base, std::ptrdiff_t at, std::ptrdiff_t count) {
  auto* to = static_cast<Scalar<V>*>(base) + at;
  if constexpr (is_wide<V>) {
    if (count > 0) *to = lanes.value;
  } else if constexpr (is_bundle<V>) {
    constexpr std::ptrdiff_t half = V::size / 2;
    if (count <= half) return store_first(lanes.low, to, 0, count);
    store(lanes.low, to, 0);
    store_first(lanes.high, to, half, count - half);
  } else {
#if XSIMD_WITH_AVX512F
    if constexpr (V::size == 16) _mm512_mask_storeu_ps(to, (1u << count) - 1, lanes);
    else _mm512_mask_storeu_pd(to, (1u << count) - 1, lanes);
#else
    // In pieces of 4, 2 and 1: AVX2's masked store is slow on AMD, and the others have none.
    Scalar<V> spilled[V::size];
    lanes.store_unaligned(spilled);
    std::ptrdiff_t done = 0;
    auto piece = [&](std::size_t size) {
      if (size > V::size || !(count & size)) return;
      std::memcpy(to + done, spilled + done, size * sizeof(*to));
      done += size;
    };
    piece(8), piece(4), piece(2), piece(1);
#endif
  }
}

// A hint only, so the address need not be valid.
XSIMD_INLINE void prefetch(const void* base, std::ptrdiff_t bytes) {
  const auto* address = reinterpret_cast<const char*>(std::uintptr_t(base) + bytes);
#if defined(__GNUC__)
  __builtin_prefetch(address);
#elif defined(_M_X64)
  _mm_prefetch(address, _MM_HINT_T0);
#endif
}

// Arithmetic. The unqualified calls find xsimd's function, or Wide's.

template <class V, class A, class B>
XSIMD_INLINE V where(const Mask<V>& mask, const A& yes, const B& no) {
  return select(mask, as<V>(yes), as<V>(no));
}
template <class V, class B, class C> XSIMD_INLINE V mul_add(const V& a, const B& b, const C& c) {
  return fma(a, as<V>(b), as<V>(c));
}
template <class V, class B, class C> XSIMD_INLINE V minus_mul_add(const V& a, const B& b, const C& c) {
#if XSIMD_WITH_NEON64  // xsimd 13 has no fused fnma there.
  return fma(-a, as<V>(b), as<V>(c));
#else
  return fnma(a, as<V>(b), as<V>(c));
#endif
}
template <class V, class B> XSIMD_INLINE V larger(const V& a, const B& b) {
  return max(a, as<V>(b));
}
template <class V, class B> XSIMD_INLINE V smaller(const V& a, const B& b) {
  return min(a, as<V>(b));
}
template <class V> XSIMD_INLINE V magnitude(const V& x) { return abs(x); }
template <class V> XSIMD_INLINE V minus_magnitude(const V& x) {
  if constexpr (is_wide<V>) return -abs(x);
  else return x | as<V>(-0.0);
}

// max that keeps a NaN in x: x86 returns its second operand then.
template <class V, class B> XSIMD_INLINE V at_least(const V& x, const B& floor) {
  if constexpr (is_bundle<V>) return {at_least(x.low, floor.low), at_least(x.high, floor.high)};
#if XSIMD_WITH_AVX512F
  else if constexpr (V::size == 16) return _mm512_max_ps(floor, x);
  else return _mm512_max_pd(floor, x);
#elif XSIMD_WITH_AVX
  else if constexpr (V::size == 8) return _mm256_max_ps(floor, x);
  else return _mm256_max_pd(floor, x);
#else
  else return select(x < floor, floor, x);
#endif
}

template <class V> XSIMD_INLINE V root(const V& x) { return sqrt(x); }
template <class V> XSIMD_INLINE V rounded(const V& x) { return nearbyint(x); }
template <class V> XSIMD_INLINE V times_sign(const V& x, const V& sign) {
  if constexpr (is_wide<V>) return std::signbit(sign.value) ? -x : x;
  else return x ^ (sign & as<V>(-0.0));
}
template <class M> XSIMD_INLINE bool any_lane(const M& mask) { return any(mask); }
template <class M> XSIMD_INLINE unsigned mask_bits(const M& mask) { return unsigned(mask.mask()); }
template <class M> XSIMD_INLINE bool all_lanes(const M& mask) { return all(mask); }

// Across lanes.

template <class V> XSIMD_INLINE Scalar<V> lane_zero(const V& x) {
  if constexpr (is_bundle<V>) return lane_zero(x.low);
  else return x.get(0);
}
template <class V> XSIMD_INLINE long double first_lane(const V& x) { return lane_zero(x); }

template <class V> XSIMD_INLINE Scalar<V> lane_value(const V& x, std::ptrdiff_t index) {
  Scalar<V> spilled[V::size];
  x.store_unaligned(spilled);
  return spilled[index];
}
template <class V> XSIMD_INLINE std::ptrdiff_t lane_as_index(const V& x, std::ptrdiff_t index) {
  return std::ptrdiff_t(lane_value(x, index));
}
template <class V>
XSIMD_INLINE void store_lane(const V& x, std::ptrdiff_t index, void* base, std::ptrdiff_t at) {
  static_cast<Scalar<V>*>(base)[at] = lane_value(x, index);
}

// One lane's value in every lane.
template <class V> XSIMD_INLINE V lane(const V& x, std::ptrdiff_t index) {
#if XSIMD_WITH_AVX512F
  if constexpr (V::size == 16) return _mm512_permutexvar_ps(_mm512_set1_epi32(int(index)), x);
  if constexpr (V::size == 8) return _mm512_permutexvar_pd(_mm512_set1_epi64(index), x);
#endif
  return V(lane_value(x, index));
}

// Every lane gets `combine` of all lanes.
template <class V, class Combine> XSIMD_INLINE V butterfly(V x, Combine combine) {
#if XSIMD_WITH_AVX512F
  if constexpr (V::size == 16) {
    x = combine(x, V(_mm512_shuffle_f32x4(x, x, 0x4e)));
    x = combine(x, V(_mm512_shuffle_f32x4(x, x, 0xb1)));
    x = combine(x, V(_mm512_permute_ps(x, 0x4e)));
    x = combine(x, V(_mm512_permute_ps(x, 0xb1)));
  } else if constexpr (V::size == 8) {
    x = combine(x, V(_mm512_shuffle_f64x2(x, x, 0x4e)));
    x = combine(x, V(_mm512_shuffle_f64x2(x, x, 0xb1)));
    x = combine(x, V(_mm512_permute_pd(x, 0x55)));
  }
#else
  using B = std::conditional_t<sizeof(Scalar<V>) == 4, std::uint32_t, std::uint64_t>;
  auto swapped = [](const auto& v, auto order) { return xsimd::swizzle(v, order); };
  if constexpr (V::size == 8) {
    x = combine(x, swapped(x, xsimd::batch_constant<B, xsimd::default_arch, 4, 5, 6, 7, 0, 1, 2, 3>{}));
    x = combine(x, swapped(x, xsimd::batch_constant<B, xsimd::default_arch, 2, 3, 0, 1, 6, 7, 4, 5>{}));
    x = combine(x, swapped(x, xsimd::batch_constant<B, xsimd::default_arch, 1, 0, 3, 2, 5, 4, 7, 6>{}));
  } else if constexpr (V::size == 4) {
    x = combine(x, swapped(x, xsimd::batch_constant<B, xsimd::default_arch, 2, 3, 0, 1>{}));
    x = combine(x, swapped(x, xsimd::batch_constant<B, xsimd::default_arch, 1, 0, 3, 2>{}));
  } else if constexpr (V::size == 2) {
    x = combine(x, swapped(x, xsimd::batch_constant<B, xsimd::default_arch, 1, 0>{}));
  }
#endif
  return x;
}

template <class V> XSIMD_INLINE V sum_of_lanes(const V& x) {
  if constexpr (is_bundle<V>) {
    const auto sum = sum_of_lanes(x.low + x.high);
    return {sum, sum};
  } else {
    return butterfly(x, [](const V& a, const V& b) { return a + b; });
  }
}

template <class V> XSIMD_INLINE V largest_lane(const V& x) {
  if constexpr (is_bundle<V>) {
    const auto largest = largest_lane(max(x.low, x.high));
    return {largest, largest};
  } else {
    return butterfly(x, [](const V& a, const V& b) { return max(a, b); });
  }
}

// One register of float64 whose lanes add up to those of x.
template <class V> XSIMD_INLINE xsimd::batch<double> widened(const V& x) {
  using Doubles = xsimd::batch<double>;
  if constexpr (is_bundle<V>) {
    return widened(x.low) + widened(x.high);
  } else if constexpr (std::is_same_v<V, Doubles>) {
    return x;
  } else {
    float singles[V::size];
    double doubles[V::size];
    x.store_unaligned(singles);
    for (std::size_t i = 0; i < V::size; ++i) doubles[i] = singles[i];
    return Doubles::load_unaligned(doubles) + Doubles::load_unaligned(doubles + Doubles::size);
  }
}
template <class V> XSIMD_INLINE double widened_sum(const V& x) {
  return lane_zero(sum_of_lanes(widened(x)));
}

// a0 b0 a1 b1 ..., from the low or the high halves of a and b.
template <bool high, class V> XSIMD_INLINE V zip(const V& a, const V& b) {
#if XSIMD_WITH_AVX512F  // xsimd 13 takes six shuffles for each.
  constexpr int h = high ? V::size / 2 : 0;
  if constexpr (V::size == 16) {
    const auto order = _mm512_setr_epi32(h, h + 16, h + 1, h + 17, h + 2, h + 18, h + 3, h + 19,
                                         h + 4, h + 20, h + 5, h + 21, h + 6, h + 22, h + 7, h + 23);
    return _mm512_permutex2var_ps(a, order, b);
  } else {
    const auto order = _mm512_setr_epi64(h, h + 8, h + 1, h + 9, h + 2, h + 10, h + 3, h + 11);
    return _mm512_permutex2var_pd(a, order, b);
  }
#else
  return high ? xsimd::zip_hi(a, b) : xsimd::zip_lo(a, b);
#endif
}

// The inverse: the even or the odd lanes of a, then those of b.
template <bool odd, class V> XSIMD_INLINE V unzip(const V& a, const V& b) {
#if XSIMD_WITH_AVX512F
  constexpr int o = odd;
  if constexpr (V::size == 16) {
    const auto order = _mm512_setr_epi32(o, o + 2, o + 4, o + 6, o + 8, o + 10, o + 12, o + 14, o + 16,
                                         o + 18, o + 20, o + 22, o + 24, o + 26, o + 28, o + 30);
    return _mm512_permutex2var_ps(a, order, b);
  } else {
    const auto order = _mm512_setr_epi64(o, o + 2, o + 4, o + 6, o + 8, o + 10, o + 12, o + 14);
    return _mm512_permutex2var_pd(a, order, b);
  }
#elif XSIMD_WITH_AVX2
  if constexpr (V::size == 8) {
    const auto by_half = _mm256_castps_pd(_mm256_shuffle_ps(a, b, odd ? 0xdd : 0x88));
    return _mm256_castpd_ps(_mm256_permute4x64_pd(by_half, 0xd8));
  } else {
    return _mm256_permute4x64_pd(odd ? _mm256_unpackhi_pd(a, b) : _mm256_unpacklo_pd(a, b), 0xd8);
  }
#else
  if constexpr (V::size == 2) return zip<odd>(a, b);
  else return zip<odd>(zip<false>(a, b), zip<true>(a, b));
#endif
}

template <class V> XSIMD_INLINE V even_lanes(const V& a, const V& b) { return unzip<false>(a, b); }
template <class V> XSIMD_INLINE V odd_lanes(const V& a, const V& b) { return unzip<true>(a, b); }
template <class V> XSIMD_INLINE V zip_low(const V& a, const V& b) { return zip<false>(a, b); }
template <class V> XSIMD_INLINE V zip_high(const V& a, const V& b) { return zip<true>(a, b); }

// A float's bits as an unsigned integer, for exp and log. Not for Wide.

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

}  // namespace simd

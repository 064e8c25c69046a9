// Operations across the lanes of a register.
#pragma once

#include "registers.hpp"

namespace simd {

template <class V> XSIMD_INLINE Scalar<V> lane_zero(const V& x) {
  if constexpr (is_bundle<V>) return lane_zero(x.low);
  else if constexpr (is_wide<V>) return x.value();
#if defined(__GNUC__)
  else return x.data[0];  // Unlike `get`, it does not go through memory.
#else
  else return x.get(0);
#endif
}
template <class V> XSIMD_INLINE std::conditional_t<is_wide<V>, Extended, double> first_lane(const V& x) {
  return lane_zero(x);
}

template <class V> XSIMD_INLINE void store_first_lane(const V& x, void* base, std::ptrdiff_t at) {
  // `base` may be another register, and a Wide's bytes may not be reached as an Extended.
  if constexpr (is_wide<V>) store(x, base, at);
  else static_cast<Scalar<V>*>(base)[at] = lane_zero(x);
}
template <class V> XSIMD_INLINE std::ptrdiff_t lane_as_index(const V& x, std::ptrdiff_t index) {
  if constexpr (is_wide<V>) return std::ptrdiff_t(x.value());
  else return std::ptrdiff_t(reinterpret_cast<const Scalar<V>*>(&x)[index]);
}

// A bundle is reduced by folding it into its first register. What follows reads that register
// alone, so the compiler drops all work on the others.

template <class V> XSIMD_INLINE V folded(const V& x) {
  if constexpr (is_bundle<V>) {
    const auto sum = folded(x.low + x.high);
    return {sum, sum};
  } else {
    return x;
  }
}

template <class V> XSIMD_INLINE V folded_max(const V& x) {
  if constexpr (is_bundle<V>) {
    const auto largest = folded_max(max(x.low, x.high));
    return {largest, largest};
  } else {
    return x;
  }
}

// A folded count, plus 1 for each lane of the mask.
template <class V, class M> XSIMD_INLINE V counted(const V& count, const M& mask) {
  if constexpr (is_bundle<V>) {
    const auto sum = counted(counted(count.low, mask.low), mask.high);
    return {sum, sum};
  } else if constexpr (XSIMD_WITH_AVX512F) {
    return select(mask, count + as<V>(1), count);  // One masked addition.
  } else {
    return count + where<V>(mask, 1.0, 0.0);
  }
}

template <class V> XSIMD_INLINE void store_folded(const V& x, void* base, std::ptrdiff_t at) {
  if constexpr (is_bundle<V>) store_folded(x.low, base, at);
  else store(x, base, at);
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
    const auto sum = sum_of_lanes(x.low);
    return {sum, sum};
  } else {
    return butterfly(x, [](const V& a, const V& b) { return a + b; });
  }
}

template <class V> XSIMD_INLINE V largest_lane(const V& x) {
  return butterfly(x, [](const V& a, const V& b) { return max(a, b); });
}

// One register of float64 whose lanes add up to those of x.
template <class V> XSIMD_INLINE xsimd::batch<double> widened(const V& x) {
  using Doubles = xsimd::batch<double>;
  if constexpr (is_bundle<V>) {
    return widened(x.low);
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
template <bool odd> XSIMD_INLINE Wide unzip(const Wide& a, const Wide& b) { return odd ? b : a; }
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

template <bool odd, class Half>
XSIMD_INLINE Bundle<Half> unzip(const Bundle<Half>& a, const Bundle<Half>& b) {
  return {unzip<odd>(a.low, a.high), unzip<odd>(b.low, b.high)};
}

template <class V> XSIMD_INLINE V even_lanes(const V& a, const V& b) { return unzip<false>(a, b); }
template <class V> XSIMD_INLINE V odd_lanes(const V& a, const V& b) { return unzip<true>(a, b); }
template <class V> XSIMD_INLINE V zip_low(const V& a, const V& b) { return zip<false>(a, b); }
template <class V> XSIMD_INLINE V zip_high(const V& a, const V& b) { return zip<true>(a, b); }

// A register as pieces of 16 bytes. Not for bundles.

template <bool high, class V> XSIMD_INLINE V zip_pieces(const V& a, const V& b) {
#if XSIMD_WITH_AVX512F
  if constexpr (V::size == 16) return high ? _mm512_unpackhi_ps(a, b) : _mm512_unpacklo_ps(a, b);
  else return high ? _mm512_unpackhi_pd(a, b) : _mm512_unpacklo_pd(a, b);
#elif XSIMD_WITH_AVX2
  if constexpr (V::size == 8) return high ? _mm256_unpackhi_ps(a, b) : _mm256_unpacklo_ps(a, b);
  else return high ? _mm256_unpackhi_pd(a, b) : _mm256_unpacklo_pd(a, b);
#else
  return zip<high>(a, b);
#endif
}
template <class V> XSIMD_INLINE V zip_low_pieces(const V& a, const V& b) { return zip_pieces<false>(a, b); }
template <class V> XSIMD_INLINE V zip_high_pieces(const V& a, const V& b) { return zip_pieces<true>(a, b); }

// The pieces lie `step` elements apart.
template <class V>
XSIMD_INLINE V load_pieces(const V&, const void* base, std::ptrdiff_t at, std::ptrdiff_t step) {
  const auto* from = static_cast<const Scalar<V>*>(base) + at;
#if XSIMD_WITH_AVX2
  auto piece = [&](int i) { return _mm_loadu_ps(reinterpret_cast<const float*>(from + i * step)); };
#if XSIMD_WITH_AVX512F
  __m512 all = _mm512_insertf32x4(_mm512_castps128_ps512(piece(0)), piece(1), 1);
  all = _mm512_insertf32x4(_mm512_insertf32x4(all, piece(2), 2), piece(3), 3);
#else
  const __m256 all = _mm256_insertf128_ps(_mm256_castps128_ps256(piece(0)), piece(1), 1);
#endif
  return xsimd::bitwise_cast<Scalar<V>>(xsimd::batch<float>(all));
#else
  return V::load_unaligned(from);
#endif
}

// A piece each to rows that lie `step` apart, in their order: every register's first piece, then
// every register's second. There are as many registers as a piece has lanes.
template <class V, std::size_t row = 0>
XSIMD_INLINE void store_pieces(const V* registers, void* base, std::ptrdiff_t at, std::ptrdiff_t step) {
  constexpr std::size_t count = 16 / sizeof(Scalar<V>);
  auto* to = static_cast<Scalar<V>*>(base) + at;
#if XSIMD_WITH_AVX512F
  const __m512 all = xsimd::bitwise_cast<float>(registers[row % count]);
  _mm_storeu_ps(reinterpret_cast<float*>(to), _mm512_extractf32x4_ps(all, row / count));
#elif XSIMD_WITH_AVX2
  const __m256 all = xsimd::bitwise_cast<float>(registers[row % count]);
  _mm_storeu_ps(reinterpret_cast<float*>(to), _mm256_extractf128_ps(all, row / count));
#else
  registers[row % count].store_unaligned(to);
#endif
  if constexpr (row + 1 < V::size) store_pieces<V, row + 1>(registers, to, step, step);
}

}  // namespace simd

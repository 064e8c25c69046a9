// The register types, with their loads, stores and arithmetic lane by lane.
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

// A module asks for bundles with a `distutils: define_macros` comment. Each is an eighth of the
// CPU's registers: larger ones spill. FASTLOSS_PAIRS keeps them to two, which compile sooner.
#if defined(FASTLOSS_BUNDLES) && !defined(FASTLOSS_PAIRS) && XSIMD_WITH_AVX512F
template <class T> using Native = Bundle<Bundle<xsimd::batch<T>>>;
#elif defined(FASTLOSS_BUNDLES) && XSIMD_WITH_AVX2
template <class T> using Native = Bundle<xsimd::batch<T>>;
#else
template <class T> using Native = xsimd::batch<T>;
#endif

template <class T> struct RegisterOf { using type = Native<T>; };
template <> struct RegisterOf<Extended> { using type = Wide; };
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
template <class V> XSIMD_INLINE std::ptrdiff_t register_width(const V& x) {
  if constexpr (is_bundle<V>) return register_width(x.low);
  else return V::size;
}
template <class V> XSIMD_INLINE std::ptrdiff_t itemsize(const V&) { return sizeof(Scalar<V>); }

template <class V> XSIMD_INLINE V lane_numbers(const V&) {
  if constexpr (is_wide<V>) {
    return 0.0;
  } else if constexpr (is_bundle<V>) {
    const auto low = lane_numbers(typename V::half_type());
    return {low, low + Scalar<V>(V::size / 2)};
  } else {
    static constexpr Scalar<V> numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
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
  if constexpr (is_wide<V>) return V::load_unaligned(static_cast<const Extended*>(base) + at);
  else return V(static_cast<const Scalar<V>*>(base)[at]);
}

XSIMD_INLINE std::uint64_t first_bits(std::ptrdiff_t count) {
#if XSIMD_WITH_AVX512F
  return _bzhi_u64(~0ull, unsigned(count));
#else
  return (1ull << count) - 1;  // Only AVX-512's bundles reach 64 lanes.
#endif
}

#if XSIMD_WITH_AVX512F
// Only the lanes whose bits are set.
template <class V> XSIMD_INLINE V load_lanes(const V& fill, const Scalar<V>* from, std::uint64_t bits) {
  constexpr std::size_t half = V::size / 2;
  if constexpr (is_bundle<V>)
    return {load_lanes(fill.low, from, bits), load_lanes(fill.high, from + half, bits >> half)};
  else if constexpr (V::size == 16) return _mm512_mask_loadu_ps(fill, __mmask16(bits), from);
  else return _mm512_mask_loadu_pd(fill, __mmask8(bits), from);
}

template <class V> XSIMD_INLINE void store_lanes(const V& x, Scalar<V>* to, std::uint64_t bits) {
  constexpr std::size_t half = V::size / 2;
  if constexpr (is_bundle<V>) {
    store_lanes(x.low, to, bits);
    store_lanes(x.high, to + half, bits >> half);
  } else if constexpr (V::size == 16) {
    _mm512_mask_storeu_ps(to, __mmask16(bits), x);
  } else {
    _mm512_mask_storeu_pd(to, __mmask8(bits), x);
  }
}
#endif

// The first `count` lanes from memory and the rest from `fill`; touches nothing beyond them.
template <class V>
XSIMD_INLINE V load_first(const V& fill, const void* base, std::ptrdiff_t at, std::ptrdiff_t count) {
  const auto* from = static_cast<const Scalar<V>*>(base) + at;
  if constexpr (is_wide<V>) return count > 0 ? V::load_unaligned(from) : fill;
#if XSIMD_WITH_AVX512F
  else return load_lanes(fill, from, first_bits(count));
#elif XSIMD_WITH_AVX2
  else if constexpr (is_bundle<V>) {
    constexpr std::ptrdiff_t half = V::size / 2;
    return {load_first(fill.low, from, 0, count), load_first(fill.high, from, half, count - half)};
  } else {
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
    if (count > 0) lanes.store_unaligned(to);
#if XSIMD_WITH_AVX512F
  } else {
    store_lanes(lanes, to, first_bits(count));
#else
  } else if constexpr (is_bundle<V>) {
    constexpr std::ptrdiff_t half = V::size / 2;
    const bool beyond = count >= half;
    if (beyond) store(lanes.low, to, 0);
    store_first(beyond ? lanes.high : lanes.low, to, beyond ? half : 0, beyond ? count - half : count);
  } else {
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

// A store that bypasses the cache, and so need not read the line first. It goes in pieces of 16
// bytes, so the address need only be a multiple of 16, as NumPy's allocator gives. It needs
// `end_streaming` before another thread may look.
template <class V> XSIMD_INLINE void stream(const V& lanes, void* base, std::ptrdiff_t at) {
  auto* to = static_cast<Scalar<V>*>(base) + at;
  if constexpr (is_bundle<V>) stream(lanes.low, to, 0), stream(lanes.high, to, V::size / 2);
#if XSIMD_WITH_AVX2
  else if constexpr (!is_wide<V>) {
    const auto bits = xsimd::bitwise_cast<float>(lanes).data;
    auto* pieces = reinterpret_cast<float*>(to);
#if XSIMD_WITH_AVX512F
    _mm_stream_ps(pieces, _mm512_castps512_ps128(bits));
    _mm_stream_ps(pieces + 4, _mm512_extractf32x4_ps(bits, 1));
    _mm_stream_ps(pieces + 8, _mm512_extractf32x4_ps(bits, 2));
    _mm_stream_ps(pieces + 12, _mm512_extractf32x4_ps(bits, 3));
#else
    _mm_stream_ps(pieces, _mm256_castps256_ps128(bits));
    _mm_stream_ps(pieces + 4, _mm256_extractf128_ps(bits, 1));
#endif
  }
#endif
  else lanes.store_unaligned(to);
}

XSIMD_INLINE void end_streaming() {
#if XSIMD_WITH_AVX2
  _mm_sfence();
#endif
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

template <class V> XSIMD_INLINE void prefetch_lanes(const V& like, const void* base, std::ptrdiff_t at) {
  if constexpr (sizeof(V) > 64) {  // Once for each cache line.
    prefetch_lanes(like.low, base, at);
    prefetch_lanes(like.low, base, at + V::size / 2);
  } else {
    prefetch(base, at * itemsize(like));
  }
}

// Arithmetic. The unqualified calls find xsimd's function, or Wide's.

// A blend with a literal 0 is a plain AND, which GCC does not see on AVX2.
#if XSIMD_WITH_AVX2 && !XSIMD_WITH_AVX512F && defined(__GNUC__)
#define FASTLOSS_MASKS_BY_AND
template <class X> XSIMD_INLINE bool is_literal_zero(X x) {
  if constexpr (std::is_arithmetic_v<X>) return __builtin_constant_p(x) && x == 0 && !std::signbit(x);
  else return false;
}
template <bool kept, class V> XSIMD_INLINE V masked(const Mask<V>& mask, const V& x) {
  if constexpr (is_bundle<V>) return {masked<kept>(mask.low, x.low), masked<kept>(mask.high, x.high)};
  else return kept ? x & V(mask.data) : xsimd::bitwise_andnot(x, V(mask.data));
}
#endif

template <class V, class A, class B>
XSIMD_INLINE V where(const Mask<V>& mask, const A& yes, const B& no) {
#ifdef FASTLOSS_MASKS_BY_AND
  if constexpr (!is_wide<V>) {
    if (is_literal_zero(no)) return masked<true>(mask, as<V>(yes));
    if (is_literal_zero(yes)) return masked<false>(mask, as<V>(no));
  }
#endif
  return select(mask, as<V>(yes), as<V>(no));
}
constexpr bool has_fused_mul_add = XSIMD_WITH_AVX2 || XSIMD_WITH_NEON64;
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

// max and min that keep a NaN in x: x86 returns its second operand then.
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

template <class V> XSIMD_INLINE V at_most(const V& x, const V& ceiling) {
  if constexpr (is_bundle<V>) return {at_most(x.low, ceiling.low), at_most(x.high, ceiling.high)};
#if XSIMD_WITH_AVX512F
  else if constexpr (V::size == 16) return _mm512_min_ps(ceiling, x);
  else if constexpr (V::size == 8) return _mm512_min_pd(ceiling, x);
#elif XSIMD_WITH_AVX
  else if constexpr (V::size == 8) return _mm256_min_ps(ceiling, x);
  else if constexpr (V::size == 4) return _mm256_min_pd(ceiling, x);
#endif
  else return select(x > ceiling, ceiling, x);
}

template <class V> XSIMD_INLINE V root(const V& x) { return sqrt(x); }
template <class V> XSIMD_INLINE V rounded(const V& x) { return nearbyint(x); }
template <class V> XSIMD_INLINE V times_sign(const V& x, const V& sign) {
  if constexpr (is_wide<V>) return std::signbit(sign.value().head) ? -x : x;
  else return x ^ (sign & as<V>(-0.0));
}
template <class M> XSIMD_INLINE bool any_lane(const M& mask) { return any(mask); }
template <class M> XSIMD_INLINE std::uint64_t mask_bits(const M& mask) { return mask.mask(); }
template <class M> XSIMD_INLINE bool all_lanes(const M& mask) { return all(mask); }

}  // namespace simd

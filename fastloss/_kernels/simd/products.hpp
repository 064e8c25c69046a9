// What products.pyx needs of a register beyond simd.hpp.
#pragma once

#include "simd.hpp"

namespace simd {

// float32 in memory to float64 lanes.
XSIMD_INLINE Reg<double> load_widened(const float* base, std::ptrdiff_t at) {
#if XSIMD_WITH_AVX512F
  return _mm512_cvtps_pd(_mm256_loadu_ps(base + at));
#elif XSIMD_WITH_AVX2
  return _mm256_cvtps_pd(_mm_loadu_ps(base + at));
#else
  return Reg<double>(double(base[at]), double(base[at + 1]));
#endif
}

// The first `count` lanes, and 0 in the rest.
XSIMD_INLINE Reg<double> load_first_widened(const float* base, std::ptrdiff_t at, std::ptrdiff_t count) {
#if XSIMD_WITH_AVX512F
  return _mm512_cvtps_pd(_mm256_maskz_loadu_ps((1u << count) - 1, base + at));
#elif XSIMD_WITH_AVX2
  const auto inside = _mm_cmpgt_epi32(_mm_set1_epi32(int(count)), _mm_setr_epi32(0, 1, 2, 3));
  return _mm256_cvtps_pd(_mm_maskload_ps(base + at, inside));
#else
  return Reg<double>(count > 0 ? double(base[at]) : 0.0, count > 1 ? double(base[at + 1]) : 0.0);
#endif
}

constexpr int register_count() { return XSIMD_WITH_AVX512F || XSIMD_WITH_NEON64 ? 32 : 16; }

}  // namespace simd

// Which instruction sets this CPU, and the operating system's saved state, allow.
#pragma once

#if defined(_M_X64) && !defined(__clang__)
#include <immintrin.h>
#include <intrin.h>
#elif defined(__APPLE__)
#include <sys/utsname.h>

#include <cstdio>
#endif

namespace cpu {

#if defined(_M_X64) && !defined(__clang__)

inline bool has_all(int leaf, int word, unsigned bits) {
  int words[4];
  __cpuidex(words, leaf, 0);
  return (unsigned(words[word]) & bits) == bits;
}

inline bool has_avx2() {
  const unsigned fma_osxsave_avx = 1u << 12 | 1u << 27 | 1u << 28;
  const unsigned bmi_avx2_bmi2 = 1u << 3 | 1u << 5 | 1u << 8;
  return has_all(1, 2, fma_osxsave_avx) && (_xgetbv(0) & 0x6) == 0x6 &&
         has_all(7, 1, bmi_avx2_bmi2);
}

inline bool has_avx512() {
  const unsigned f_dq_cd_bw_vl = 1u << 16 | 1u << 17 | 1u << 28 | 1u << 30 | 1u << 31;
  return has_avx2() && (_xgetbv(0) & 0xe6) == 0xe6 && has_all(7, 1, f_dq_cd_bw_vl);
}

#elif defined(__x86_64__)

inline bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}

// Before Darwin 21.3, which is macOS 12.2, the return from a signal handler could corrupt them.
inline bool keeps_mask_registers() {
#ifdef __APPLE__
  utsname system;
  int major = 0, minor = 0;
  if (uname(&system) == 0) std::sscanf(system.release, "%d.%d", &major, &minor);
  return major > 21 || (major == 21 && minor >= 3);
#else
  return true;
#endif
}

inline bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512vl") && keeps_mask_registers();
}

#else

inline bool has_avx2() { return false; }
inline bool has_avx512() { return false; }

#endif

}  // namespace cpu

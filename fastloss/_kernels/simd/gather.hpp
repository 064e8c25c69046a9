// A float64 register with one lane from each of several rows.
#pragma once

#include <utility>

#include "simd.hpp"

namespace simd {

template <class T, std::size_t... Lane>
XSIMD_INLINE Reg<double> gather_lanes(const char* base, const std::ptrdiff_t* offsets,
                                      std::index_sequence<Lane...>) {
  return Reg<double>(double(*reinterpret_cast<const T*>(base + offsets[Lane]))...);
}

// Plain loads and shuffles, which beat the gather instructions. Offsets count bytes.
template <class T>
XSIMD_INLINE Reg<double> gather(const T* base, const std::ptrdiff_t* offsets) {
  return gather_lanes<T>(reinterpret_cast<const char*>(base), offsets,
                         std::make_index_sequence<Reg<double>::size>());
}

}  // namespace simd

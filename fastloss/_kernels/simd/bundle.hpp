// Several registers that act as one, with xsimd's interface.
//
// A loss is one long chain of dependent instructions, longer than a CPU looks ahead. Running each
// step on every register of a bundle before the next step gives it independent work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <xsimd/xsimd.hpp>

namespace simd {

// A bundle is a binary tree, so that every operation is plain recursion with no loop to unroll.
template <class Half> struct BundleMask {
  static constexpr std::size_t size = 2 * Half::size;
  Half low, high;
  XSIMD_INLINE std::uint64_t mask() const { return low.mask() | high.mask() << Half::size; }
  friend XSIMD_INLINE BundleMask operator&(const BundleMask& a, const BundleMask& b) {
    return {a.low & b.low, a.high & b.high};
  }
  friend XSIMD_INLINE BundleMask operator|(const BundleMask& a, const BundleMask& b) {
    return {a.low | b.low, a.high | b.high};
  }
  friend XSIMD_INLINE BundleMask operator~(const BundleMask& a) { return {~a.low, ~a.high}; }
  friend XSIMD_INLINE bool any(const BundleMask& a) { return any(a.low | a.high); }
  friend XSIMD_INLINE bool all(const BundleMask& a) { return all(a.low & a.high); }
};

template <class Half> struct Bundle {
  using half_type = Half;
  using value_type = typename Half::value_type;
  using batch_bool_type = BundleMask<typename Half::batch_bool_type>;
  static constexpr std::size_t size = 2 * Half::size;
  Half low, high;

  Bundle() = default;
  XSIMD_INLINE Bundle(value_type x) : low(x), high(x) {}
  XSIMD_INLINE Bundle(const Half& first, const Half& second) : low(first), high(second) {}

  static XSIMD_INLINE Bundle load_unaligned(const value_type* from) {
    return {Half::load_unaligned(from), Half::load_unaligned(from + Half::size)};
  }
  XSIMD_INLINE void store_unaligned(value_type* to) const {
    low.store_unaligned(to);
    high.store_unaligned(to + Half::size);
  }

#define FASTLOSS_UNARY(name) \
  friend XSIMD_INLINE Bundle name(const Bundle& a) { return {name(a.low), name(a.high)}; }
#define FASTLOSS_BINARY(name) \
  friend XSIMD_INLINE Bundle name(const Bundle& a, const Bundle& b) { \
    return {name(a.low, b.low), name(a.high, b.high)}; \
  }
#define FASTLOSS_TERNARY(name, First) \
  friend XSIMD_INLINE Bundle name(const First& a, const Bundle& b, const Bundle& c) { \
    return {name(a.low, b.low, c.low), name(a.high, b.high, c.high)}; \
  }
#define FASTLOSS_OPERATOR(Result, op) \
  friend XSIMD_INLINE Result operator op(const Bundle& a, const Bundle& b) { \
    return {a.low op b.low, a.high op b.high}; \
  }
  friend XSIMD_INLINE Bundle operator-(const Bundle& a) { return {-a.low, -a.high}; }
  FASTLOSS_UNARY(abs)
  FASTLOSS_UNARY(sqrt)
  FASTLOSS_UNARY(nearbyint)
  FASTLOSS_BINARY(max)
  FASTLOSS_BINARY(min)
  FASTLOSS_TERNARY(fma, Bundle)
  FASTLOSS_TERNARY(fnma, Bundle)
  FASTLOSS_TERNARY(select, batch_bool_type)
  FASTLOSS_OPERATOR(Bundle, +)
  FASTLOSS_OPERATOR(Bundle, -)
  FASTLOSS_OPERATOR(Bundle, *)
  FASTLOSS_OPERATOR(Bundle, /)
  FASTLOSS_OPERATOR(Bundle, &)
  FASTLOSS_OPERATOR(Bundle, |)
  FASTLOSS_OPERATOR(Bundle, ^)
  FASTLOSS_OPERATOR(batch_bool_type, <)
  FASTLOSS_OPERATOR(batch_bool_type, <=)
  FASTLOSS_OPERATOR(batch_bool_type, >)
  FASTLOSS_OPERATOR(batch_bool_type, >=)
  FASTLOSS_OPERATOR(batch_bool_type, ==)
  FASTLOSS_OPERATOR(batch_bool_type, !=)
#undef FASTLOSS_UNARY
#undef FASTLOSS_BINARY
#undef FASTLOSS_TERNARY
#undef FASTLOSS_OPERATOR
};

template <class V> constexpr bool is_bundle = false;
template <class Half> constexpr bool is_bundle<Bundle<Half>> = true;

}  // namespace simd

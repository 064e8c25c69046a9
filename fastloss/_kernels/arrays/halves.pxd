# float16 and bfloat16, in integer arithmetic that a compiler can vectorise.

from libc.stdint cimport int32_t, uint16_t, uint32_t
from libc.string cimport memcpy


cdef inline float float_from_bits(uint32_t bits) noexcept nogil:
    cdef float x
    memcpy(&x, &bits, sizeof(x))
    return x


cdef inline uint32_t bits_of_float(float x) noexcept nogil:
    cdef uint32_t bits
    memcpy(&bits, &x, sizeof(x))
    return bits


cdef inline float widen_half(uint32_t bits) noexcept nogil:
    # Multiplying by 2^112 moves the exponent to float32's bias, and normalises subnormals.
    cdef float size = float_from_bits((bits & 0x7FFFU) << 13) * <float>5.192296858534828e33
    cdef uint32_t wide_bits = bits_of_float(size)
    wide_bits |= 0x7F800000U if bits & 0x7C00U == 0x7C00U else 0U
    return float_from_bits(wide_bits | (bits & 0x8000U) << 16)


cdef inline uint32_t shifted_to_even(uint32_t bits, int places) noexcept nogil:
    """Rounded to the nearest, and a tie to the even one."""
    return (bits + (1U << places - 1) - 1U + (bits >> places & 1U)) >> places


cdef inline uint16_t to_brain_float(float x) noexcept nogil:
    cdef uint32_t rounded = shifted_to_even(bits_of_float(x), 16)
    return <uint16_t>(rounded if x == x else 0x7FC0U)


cdef inline uint16_t to_half(float x) noexcept nogil:
    cdef uint32_t bits = bits_of_float(x)
    cdef int32_t size = <int32_t>(bits & 0x7FFFFFFFU)
    # The last place of 0.5 is that of a subnormal half, so adding it does the rounding.
    cdef uint32_t subnormal = bits_of_float(float_from_bits(size) + <float>0.5) - 0x3F000000U
    cdef uint32_t result = min(shifted_to_even(<uint32_t>size - (112U << 23), 13), 0x7C00U)
    result = subnormal if size < 0x38800000 else result
    result = 0x7E00U if size > 0x7F800000 else result
    return <uint16_t>(result | bits >> 16 & 0x8000U)

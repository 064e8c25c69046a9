# Cython's view of a register, or of a bundle of them in a module that asks for bundles.
# Offsets into memory count elements.
# An argument of type A, B or C may be a register or a number.

from libc.stdint cimport uint64_t

from fastloss._kernels.simd.extended cimport extended


cdef extern from "simd/simd.hpp" namespace "simd" nogil:
    cdef cppclass Mask[V]:
        Mask[V] operator&(Mask[V])
        Mask[V] operator|(Mask[V])
        Mask[V] operator~()

    cdef cppclass Reg[T]:
        Reg[T] operator+(Reg[T])
        Reg[T] operator+(double)
        Reg[T] operator-(Reg[T])
        Reg[T] operator-(double)
        Reg[T] operator*(Reg[T])
        Reg[T] operator*(double)
        Reg[T] operator/(Reg[T])
        Reg[T] operator/(double)
        Reg[T] operator-()
        Mask[Reg[T]] operator<(Reg[T])
        Mask[Reg[T]] operator<(double)
        Mask[Reg[T]] operator<=(Reg[T])
        Mask[Reg[T]] operator<=(double)
        Mask[Reg[T]] operator>(Reg[T])
        Mask[Reg[T]] operator>(double)
        Mask[Reg[T]] operator>=(Reg[T])
        Mask[Reg[T]] operator>=(double)
        Mask[Reg[T]] operator==(Reg[T])
        Mask[Reg[T]] operator==(double)
        Mask[Reg[T]] operator!=(Reg[T])
        Mask[Reg[T]] operator!=(double)

cdef extern from *:
    bint unlikely(bint condition) nogil  # Cython defines it.

ctypedef Reg[float] f32
ctypedef Reg[double] f64
ctypedef Reg[extended] wide  # One lane: see wide.hpp.

ctypedef fused Lanes:
    f32
    f64
    wide

ctypedef fused FastLanes:
    f32
    f64

cdef extern from "simd/simd.hpp" namespace "simd" nogil:
    f32 operator+(double, f32)
    f64 operator+(double, f64)
    wide operator+(double, wide)
    f32 operator-(double, f32)
    f64 operator-(double, f64)
    wide operator-(double, wide)
    f32 operator*(double, f32)
    f64 operator*(double, f64)
    wide operator*(double, wide)
    f32 operator/(double, f32)
    f64 operator/(double, f64)
    wide operator/(double, wide)

    V splat[V, A](V like, A x)
    Py_ssize_t width[V](V like)
    Py_ssize_t register_width[V](V like)  # Less than the width for a bundle: see bundle.hpp.
    Py_ssize_t itemsize[V](V like)
    V lane_numbers[V](V like)

    V load[V](V like, const void* base, Py_ssize_t at)
    V load_first[V](V fill, const void* base, Py_ssize_t at, Py_ssize_t count)
    V broadcast[V](V like, const void* base, Py_ssize_t at)
    void store[V](V lanes, void* base, Py_ssize_t at)
    void store_first[V](V lanes, void* base, Py_ssize_t at, Py_ssize_t count)
    void stream[V](V lanes, void* base, Py_ssize_t at)
    void end_streaming()
    void prefetch(const void* base, Py_ssize_t nbytes)
    void prefetch_lanes[V](V like, const void* base, Py_ssize_t at)

    V where[V, A, B](Mask[V] mask, A yes, B no)
    V mul_add[V, B, C](V a, B b, C c)  # a*b + c, fused where the CPU can
    V minus_mul_add[V, B, C](V a, B b, C c)  # c - a*b
    V larger[V, B](V a, B b)  # larger and smaller may drop a NaN.
    V smaller[V, B](V a, B b)
    V magnitude[V](V x)
    V minus_magnitude[V](V x)
    V at_least[V, B](V x, B floor)  # Keeps a NaN in x.
    V at_most[V](V x, V ceiling)
    V root[V](V x)
    V rounded[V](V x)
    V times_sign[V](V x, V sign)
    bint any_lane[M](M mask)
    bint all_lanes[M](M mask)
    uint64_t mask_bits[M](M mask)
    uint64_t first_bits(Py_ssize_t count)  # Those of a mask of the first lanes.

    extended first_lane[V](V x)
    Py_ssize_t lane_as_index[V](V x, Py_ssize_t index)
    void store_first_lane[V](V x, void* base, Py_ssize_t at)
    V folded[V](V x)  # The sum of a bundle's registers.
    V folded_max[V](V x)
    V counted[V, M](V count, M mask)
    void store_folded[V](V x, void* base, Py_ssize_t at)  # One register.
    V sum_of_lanes[V](V x)  # In every lane. A bundle must be folded, as for the next.
    double widened_sum[V](V x)
    V largest_lane[V](V x)
    V zip_low[V](V a, V b)
    V zip_high[V](V a, V b)
    V even_lanes[V](V a, V b)
    V odd_lanes[V](V a, V b)
    V zip_low_pieces[V](V a, V b)  # A piece is 16 bytes.
    V zip_high_pieces[V](V a, V b)
    V load_pieces[V](V like, const void* base, Py_ssize_t at, Py_ssize_t step)
    void store_pieces[V](V* registers, void* base, Py_ssize_t at, Py_ssize_t step)

    V or_bits[V](V a, V b)
    V add_bits[V](V a, V b)
    V subtract_bits[V](V a, V b)
    V low_bits_to_exponent[V](V x)
    V exponent_to_low_bits[V](V x)

    const bint has_fused_mul_add
    const bint has_exponent_instructions  # The next four need them.
    V sixteenths_to_power[V](V x)
    V significand_of[V](V x)
    V exponent_of[V](V x)
    V rough_inverse_root[V](V x)

    wide wide_exp(wide x)
    wide wide_expm1(wide x)
    wide wide_pow(wide x, wide y)
    wide wide_log(wide x)
    wide wide_log1p(wide x)

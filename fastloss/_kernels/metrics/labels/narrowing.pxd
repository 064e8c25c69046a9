# Whole-number labels of any dtype as their low 16 bits, with their range.

cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t

from fastloss._kernels.arrays.vectors cimport CHUNK

cdef enum:
    SPAN = 65536  # Labels closer together than this differ in their low 16 bits.

ctypedef fused Integer:
    int8_t
    uint8_t
    int16_t
    uint16_t
    int32_t
    int64_t

ctypedef fused Real:
    float
    double

cdef struct Extent:
    int64_t low
    int64_t high

ctypedef Extent (*Narrower)(const char*, char, Py_ssize_t, Py_ssize_t, uint16_t*) noexcept nogil


cdef inline bint can_narrow(cnp.ndarray labels) noexcept:
    return cnp.NPY_BOOL <= cnp.PyArray_TYPE(labels) <= cnp.NPY_DOUBLE


cdef inline Extent narrow(const Integer* labels, Py_ssize_t n, uint16_t* codes) noexcept nogil:
    """Keep each label's low bits."""
    cdef Integer label, low = labels[0], high = labels[0]
    cdef Py_ssize_t i
    for i in range(n):
        label = labels[i]
        codes[i] = <uint16_t>label
        low = min(low, label)
        high = max(high, label)
    return Extent(low, high)


cdef inline Extent narrow_floats(const Real* labels, Py_ssize_t n, uint16_t* codes) noexcept nogil:
    """The extent is too wide if a label is no small whole number."""
    cdef Real[CHUNK] small
    cdef int32_t[CHUNK] whole
    cdef Extent part, extent = Extent(2**30, -2**30)
    cdef Py_ssize_t start, count, i
    cdef int32_t broken = 0
    cdef Real label
    for start from 0 <= start < n by CHUNK:  # Compilers vectorise these loops only apart.
        count = min(<Py_ssize_t>CHUNK, n - start)
        for i in range(count):
            label = labels[start + i]
            small[i] = label if fabs(label) < 1e9 else <Real>0.5
        for i in range(count):
            whole[i] = <int32_t>small[i]
            broken |= <Real>whole[i] != small[i]
        part = narrow(<const int32_t*>whole, count, codes + start)
        extent = Extent(min(extent.low, part.low), max(extent.high, part.high))
    return Extent(0, SPAN) if broken else extent


cdef inline Extent narrow_bools(const char* labels, Py_ssize_t n, uint16_t* codes) noexcept nogil:
    """Any byte but 0 is True."""
    cdef uint8_t label, low = 1, high = 0
    cdef Py_ssize_t i
    for i in range(n):
        label = labels[i] != 0
        codes[i] = label
        low &= label
        high |= label
    return Extent(low, high)


cdef inline Extent narrow_labels(
    const char* labels, char kind, Py_ssize_t itemsize, Py_ssize_t n, uint16_t* codes
) noexcept nogil:
    """Of at least one label. Unsigned ones of 4 or 8 bytes are read as signed."""
    if kind == b"b":
        return narrow_bools(labels, n, codes)
    if kind == b"f" and itemsize == 8:
        return narrow_floats(<const double*>labels, n, codes)
    if kind == b"f":
        return narrow_floats(<const float*>labels, n, codes)
    if itemsize == 8:
        return narrow(<const int64_t*>labels, n, codes)
    if itemsize == 4:
        return narrow(<const int32_t*>labels, n, codes)
    if itemsize == 2 and kind == b"i":
        return narrow(<const int16_t*>labels, n, codes)
    if itemsize == 2:
        return narrow(<const uint16_t*>labels, n, codes)
    if kind == b"i":
        return narrow(<const int8_t*>labels, n, codes)
    return narrow(<const uint8_t*>labels, n, codes)

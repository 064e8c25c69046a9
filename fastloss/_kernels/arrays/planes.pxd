# The interface of convert.pyx: moving a two-dimensional piece of an array to or from scratch.

from fastloss._kernels.block cimport BlockKernel


cdef enum Kind:
    FLOAT32  # The first three are numbered as Precision is.
    FLOAT64
    EXTENDED_FLOAT
    LONG_DOUBLE  # NumPy's, which is only read.
    FLOAT16
    BFLOAT16
    BOOL
    INT8
    UINT8
    INT16
    UINT16
    INT32
    UINT32
    INT64
    UINT64
    UNMASKED  # A mask as a weight: 1 where it is False.
    UNSUPPORTED

cdef struct Plane:
    char* data
    Kind kind
    bint byte_swapped
    Py_ssize_t row_stride  # In bytes.
    Py_ssize_t column_stride

cdef struct Sizes:  # Magnitudes.
    double least
    double largest

cdef struct Converters:
    # The target is any native float type. Returns whether rounding to float32 moved a value by
    # more than `tolerance`, relative; a negative tolerance asks for no check.
    bint (*copy)(
        Plane source, Plane target, Py_ssize_t rows, Py_ssize_t columns, double tolerance
    ) noexcept nogil
    void (*apply_mask)(Kind kind, char* weights, const char* mask, Py_ssize_t count) noexcept nogil
    void (*scale)(Kind kind, char* data, double factor, Py_ssize_t count) noexcept nogil
    # By one factor, or each by its own. 0 stays 0, whatever the factor.
    void (*multiply)(
        Kind kind, char* data, const char* factors, bint each_its_own, Py_ssize_t count
    ) noexcept nogil
    # Into [0, 1], the numbers of a plane of packed rows that are within `slack` of it.
    void (*clamp)(Plane plane, Py_ssize_t rows, Py_ssize_t columns, double slack) noexcept nogil
    # Widen `sizes` to take in these float32 or float64.
    void (*measure)(Kind kind, const char* data, Py_ssize_t count, Sizes* sizes) noexcept nogil
    BlockKernel sum_weights
    # Between rows of classes and tiles of TILE samples. `spare` has 64 bytes a class, and
    # 64 more.
    void (*rows_to_tiles)(
        Kind kind, char* rows, char* tiles, char* spare, Py_ssize_t count, Py_ssize_t classes
    ) noexcept nogil
    void (*tiles_to_rows)(
        Kind kind, char* rows, char* tiles, char* spare, Py_ssize_t count, Py_ssize_t classes
    ) noexcept nogil


cdef inline void flip(Plane* plane) noexcept nogil:
    plane.row_stride, plane.column_stride = plane.column_stride, plane.row_stride

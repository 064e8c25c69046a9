# The interface of products.pyx: one tile of a data matrix times a few vectors.

from fastloss._kernels.arrays.planes cimport Kind


cdef enum:
    PANEL_PADDING = 64  # The dense products write their output in multiples of this many numbers.
    SPARSE_AHEAD = 64  # Entries between asking for a feature's row and using it.

cdef struct Lines:  # The rows of a C-ordered tile, or the columns of a Fortran-ordered one.
    const char* data
    Py_ssize_t stride  # In bytes.
    Py_ssize_t count
    Py_ssize_t length

cdef struct Panel:  # One contiguous vector for each output.
    char* data
    Py_ssize_t stride  # In bytes.

cdef struct Ahead:  # A walk over the next tile, so that memory works while this one is in use.
    const char* at
    const char* run_end
    Py_ssize_t run_bytes
    Py_ssize_t run_stride
    Py_ssize_t step  # Bytes from one request to the next.

cdef struct Product:
    Lines lines
    Panel factors
    Panel out
    Py_ssize_t outputs
    const char* start  # One number per output to add the product to; NULL adds it to `out`.
    Ahead ahead  # Moved on by the product.

ctypedef void (*DenseKernel)(Product* product) noexcept nogil

cdef struct DenseKernels:
    DenseKernel dots  # out[k, i] = sum over j of lines[i, j] * factors[k, j]
    DenseKernel blend  # out[k, j] = sum over i of lines[i, j] * factors[k, i]
    Py_ssize_t width  # Numbers in a register.

cdef struct Span:
    Py_ssize_t start
    Py_ssize_t stop

cdef struct SparseTile:
    const char* values
    const char* indices
    Kind value_kind  # FLOAT32 or FLOAT64
    Kind index_kind  # INT32 or INT64
    const Span* spans  # Each row's place in the two arrays.
    Py_ssize_t count
    Py_ssize_t features
    Py_ssize_t outputs
    bint intercept
    Py_ssize_t prefetch_until  # Entries before this one have one SPARSE_AHEAD places on.

# `parameters` and `sums` have a row of outputs for each feature and then one for the intercept.
# `scores` and `slopes` have one for each sample.
cdef struct Products:
    DenseKernels narrow, widening, full  # `widening` reads float32 lines into float64 lanes.
    Py_ssize_t outputs_at_once
    # False if a column index is out of range.
    bint (*sparse_scores)(
        const SparseTile* tile, const double* parameters, double* scores
    ) noexcept nogil
    # Only after `sparse_scores` has passed the tile. Adds 0 to up to a register past the sums.
    void (*sparse_sums)(const SparseTile* tile, const double* slopes, double* sums) noexcept nogil

    # Tables of float64 whose rows are `pitch` apart, which is `padded_pitch(size)`.
    # Adds left' right to the upper triangle of `out`, and to parts of the padding and the lower.
    void (*rank_update)(
        const double* left, const double* right, Py_ssize_t rows, Py_ssize_t size, Py_ssize_t pitch,
        double* out,
    ) noexcept nogil
    void (*centre_rows)(
        double* table, const double* centre, Py_ssize_t rows, Py_ssize_t pitch
    ) noexcept nogil
    void (*scale_rows)(
        const double* table, const double* factors, Py_ssize_t rows, Py_ssize_t pitch, double* out
    ) noexcept nogil
    double (*dot)(const double* a, const double* b, Py_ssize_t count) noexcept nogil
    void (*add_multiple)(
        double factor, const double* x, Py_ssize_t count, double* out
    ) noexcept nogil


cdef inline Py_ssize_t padded_pitch(Py_ssize_t size) noexcept nogil:
    """In doubles. An odd number of cache lines spreads a column over all the cache's sets."""
    cdef Py_ssize_t lines = (size + 7) // 8
    return 8 * (lines if lines < 8 else lines | 1)

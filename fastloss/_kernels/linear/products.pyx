# fastloss: per instruction set
"""A tile of X times a few vectors, or times itself. Many outputs are a job for BLAS."""

from libc.stdint cimport int32_t, int64_t

from fastloss._kernels.arrays.planes cimport FLOAT32, INT32
from fastloss._kernels.linear.lines cimport (
    SPARSE_AHEAD, Ahead, DenseKernels, Panel, Product, Products, Span, SparseTile
)
from fastloss._kernels.simd cimport *


cdef extern from "simd/products.hpp" namespace "simd" nogil:
    f64 load_widened(const float* base, Py_ssize_t at)
    f64 load_first_widened(const float* base, Py_ssize_t at, Py_ssize_t count)
    int register_count()

ctypedef fused Stored:
    float
    double


cdef inline FastLanes zeros(FastLanes* tag) noexcept nogil:
    cdef FastLanes like
    return splat(like, 0.0)


include "dense_products.pxi"
include "sparse_products.pxi"
include "gram_products.pxi"

cdef Products table
table.narrow = DenseKernels(narrow_dots, narrow_blend, width(zeros[f32](NULL)))
table.widening = DenseKernels(widening_dots, widening_blend, width(zeros[f64](NULL)))
table.full = DenseKernels(full_dots, full_blend, width(zeros[f64](NULL)))
table.outputs_at_once = outputs_at_once()
table.sparse_scores = sparse_scores
table.sparse_sums = sparse_sums
table.rank_update = rank_update
table.centre_rows = centre_rows
table.scale_rows = scale_rows
table.dot = dot
table.add_multiple = add_multiple


def products():
    """The address of this module's `Products`."""
    return <size_t>&table

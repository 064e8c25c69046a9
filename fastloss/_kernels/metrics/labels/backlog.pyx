"""Collects the small chunks of a stream, so that they can be counted as one large chunk."""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport INT16_MAX, INT16_MIN, uint16_t
from libc.string cimport memcpy

from fastloss._kernels.arrays.vectors cimport empty, packed
from fastloss._kernels.metrics.labels.narrowing cimport Extent, Narrower, can_narrow

import numpy as np

from fastloss._core.runtime import kernels

cnp.import_array()

cdef enum:
    BYTES = 262144  # For each of the truth and the prediction.
    FEWEST_CHUNKS = 4  # Larger chunks gain nothing from waiting.

cdef double HEAVIEST = 1e150  # No sum of lighter weights overflows.


@cython.final
cdef class Column:
    """Small whole numbers are kept as int16. Other integers, and strings, are kept as they are."""

    cdef cnp.dtype dtype
    cdef cnp.ndarray stored
    cdef Narrower narrow  # NULL if the labels are kept as they are.

    cdef bint put(self, cnp.ndarray labels, Py_ssize_t at) except -1:
        cdef Py_ssize_t n = cnp.PyArray_SIZE(labels), size = cnp.PyArray_ITEMSIZE(labels)
        if labels.descr is not self.dtype and labels.descr != self.dtype:
            return False
        if not cnp.PyArray_ISCARRAY_RO(labels):
            labels = labels.copy()
        if self.narrow == NULL:
            memcpy(self.stored.data + at * size, labels.data, n * size)
            return True
        cdef char kind = self.dtype.kind
        cdef Extent extent = self.narrow(
            labels.data, kind, size, n, <uint16_t*>self.stored.data + at
        )
        if labels.ndim == 2:
            return 0 <= extent.low and extent.high <= 1
        return extent.low >= (0 if kind == b"u" else INT16_MIN) and extent.high <= INT16_MAX

    cdef cnp.ndarray take(self, Py_ssize_t rows, Py_ssize_t width):
        if width:
            return self.stored[:rows * width].astype(bool).reshape(rows, width)
        if self.dtype.kind == b"b" or self.dtype.kind == b"f":  # Classes keep their Python type.
            return self.stored[:rows].astype(self.dtype)
        return self.stored[:rows]


cdef Column column_like(cnp.ndarray labels):
    """None unless labels like these can be checked as they are put."""
    cdef Column column = Column.__new__(Column)
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(labels), n = cnp.PyArray_SIZE(labels)
    column.dtype = labels.descr
    if not (size and n and cnp.PyArray_ISNOTSWAPPED(labels)):
        return None
    if can_narrow(labels) and n * FEWEST_CHUNKS <= BYTES // 2:
        column.narrow = <Narrower><size_t>kernels("metrics.labels.encoding").narrower()
        column.stored = empty(BYTES // 2, cnp.NPY_INT16)
        if column.put(labels, 0):
            return column
    if labels.ndim == 1 and column.dtype.kind in b"iuU" and n * size * FEWEST_CHUNKS <= BYTES:
        column.narrow = NULL
        column.stored = np.empty(BYTES // size, column.dtype)
        return column
    return None


cdef bint are_plain(y_true, y_pred, weights) noexcept:
    """Whether these are arrays of labels or of indicators, with a weight for each sample if any."""
    if not (cnp.PyArray_CheckExact(y_true) and cnp.PyArray_CheckExact(y_pred)):
        return False
    cdef cnp.ndarray truth = <cnp.ndarray>y_true
    return (
        (truth.ndim == 1 or truth.ndim == 2 and truth.shape[1] > 1) and truth.shape[0] > 0
        and cnp.PyArray_SAMESHAPE(truth, y_pred)
        and (
            weights is None or cnp.PyArray_CheckExact(weights) and can_narrow(<cnp.ndarray>weights)
            and cnp.PyArray_NDIM(weights) == 1 and cnp.PyArray_DIM(weights, 0) == truth.shape[0]
        )
    )


@cython.final
cdef class Backlog:
    """Chunks of one form. It takes only what is valid, so that counting them cannot fail."""

    cdef Column truth, pred
    cdef cnp.ndarray weights
    cdef bint has_float_weights
    cdef Py_ssize_t width, room  # The width is 0 for labels.
    cdef readonly Py_ssize_t rows

    def append(self, y_true, y_pred, weights):
        """The number of samples taken: all, or 0 if they differ in form or there is no room."""
        if not are_plain(y_true, y_pred, weights) or (weights is None) != (self.weights is None):
            return 0
        cdef cnp.ndarray truth = <cnp.ndarray>y_true
        cdef Py_ssize_t n = truth.shape[0], at = self.rows * max(self.width, 1)
        if n > self.room - self.rows or self.width != (truth.shape[1] if truth.ndim == 2 else 0):
            return 0
        if weights is not None and not self.put_weights(weights):
            return 0
        if not (self.truth.put(truth, at) and self.pred.put(y_pred, at)):
            return 0
        self.rows += n
        return n

    cdef bint put_weights(self, cnp.ndarray weights) except -1:
        if cnp.PyArray_ISFLOAT(weights) != self.has_float_weights:
            return False
        weights = packed(weights, cnp.NPY_DOUBLE)
        cdef const double* given = <const double*>weights.data
        cdef double* stored = <double*>self.weights.data + self.rows
        cdef double limit = HEAVIEST if self.has_float_weights else 2.0**53, spoilt = 0
        cdef Py_ssize_t i
        for i in range(weights.shape[0]):
            stored[i] = given[i]
            spoilt = spoilt if fabs(given[i]) < limit else 1
        return spoilt == 0

    def take(self):
        """The truth, prediction and weights so far, valid until the next `append`. Leaves none."""
        cdef Py_ssize_t rows = self.rows
        weights = None if self.weights is None else self.weights[:rows]
        if weights is not None and not self.has_float_weights:
            weights = weights.astype(np.int64)
        chunk = self.truth.take(rows, self.width), self.pred.take(rows, self.width), weights
        self.rows = 0
        return chunk


def backlog_for(y_true, y_pred, weights):
    """An empty backlog for chunks like this one, or None if they are not plain and small."""
    if not are_plain(y_true, y_pred, weights):
        return None
    cdef Backlog backlog = Backlog.__new__(Backlog)
    backlog.truth, backlog.pred = column_like(y_true), column_like(y_pred)
    if backlog.truth is None or backlog.pred is None:
        return None
    if (backlog.truth.dtype.kind == b"U") != (backlog.pred.dtype.kind == b"U"):
        return None
    backlog.width = y_true.shape[1] if y_true.ndim == 2 else 0
    backlog.room = min(len(backlog.truth.stored), len(backlog.pred.stored)) // max(backlog.width, 1)
    if weights is not None:
        backlog.room = min(backlog.room, BYTES // 8)
        backlog.weights = empty(backlog.room, cnp.NPY_DOUBLE)
        backlog.has_float_weights = cnp.PyArray_ISFLOAT(weights)
    return backlog

"""The solver's linear algebra, on contiguous float64 arrays whose shapes the caller vouches for.

NumPy has no triangular solve, and no Cholesky factor of a singular matrix. Its BLAS would also
leave threads spinning during the next pass over X, and make the last bits depend on their number.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy, memset

from fastloss._kernels.linear.lines cimport Products, padded_pitch
from fastloss._kernels.linear.matrix cimport current_products

import numpy as np

cnp.import_array()

cdef enum:
    PANEL = 32  # Rows of the factor that update the rest together.

# A pivot below this share of its diagonal entry is lost in the rounding of the matrix.
cdef double NEGLIGIBLE_PIVOT = 1e-10
cdef double NEGATIVE_PIVOT = -1e-7


def dot(cnp.ndarray a, cnp.ndarray b):
    return current_products().dot(<double*>a.data, <double*>b.data, a.shape[0])


def add_multiple(double factor, cnp.ndarray x, cnp.ndarray out):
    current_products().add_multiple(factor, <double*>x.data, x.shape[0], <double*>out.data)


def times(cnp.ndarray matrix, cnp.ndarray x):
    """`matrix @ x`."""
    cdef const Products* products = current_products()
    cdef Py_ssize_t size = x.shape[0], i
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(1, matrix.shape, cnp.NPY_DOUBLE, 0)
    for i in range(matrix.shape[0]):
        (<double*>out.data)[i] = products.dot(
            <double*>matrix.data + i * size, <double*>x.data, size
        )
    return out


@cython.final
cdef class Cholesky:
    """`U'U` for a symmetric matrix, or for its rows and columns `chosen`.

    A column that those before it explain is `dropped`: its row of U is 0, as in R's `lm`.
    """

    cdef const Products* products
    cdef cnp.ndarray memory
    cdef double* upper
    cdef Py_ssize_t size, pitch
    cdef readonly cnp.ndarray dropped
    cdef readonly bint indefinite
    cdef readonly double least_pivot  # Of the columns that are kept, as a share of their diagonal.

    def __init__(self, cnp.ndarray matrix, cnp.ndarray chosen=None):
        cdef Py_ssize_t side = matrix.shape[0], i, j
        cdef const double* entries = <const double*>matrix.data
        cdef const Py_ssize_t* at = NULL
        if chosen is not None:
            at = <const Py_ssize_t*>chosen.data
        self.products, self.least_pivot = current_products(), 1
        self.size = side if chosen is None else chosen.shape[0]
        self.pitch = padded_pitch(self.size)
        self.memory = np.zeros(8 + (self.pitch + PANEL + 1) * self.pitch)
        self.upper = <double*>(self.memory.data + (-<size_t>self.memory.data & 63))
        cdef double* diagonal = self.upper + self.pitch * self.pitch
        cdef cnp.ndarray dropped = np.empty(self.size, np.intp)
        with nogil:
            for i in range(self.size):
                if at:
                    for j in range(i, self.size):
                        self.upper[i * self.pitch + j] = entries[at[i] * side + at[j]]
                else:
                    memcpy(self.upper + i * self.pitch, entries + i * side, side * sizeof(double))
                diagonal[i] = fabs(self.upper[i * self.pitch + i])
            j = self.factorise(diagonal, diagonal + self.pitch, <Py_ssize_t*>dropped.data)
        self.dropped = dropped[:j]

    cdef Py_ssize_t factorise(
        self, const double* diagonal, double* negated, Py_ssize_t* dropped
    ) noexcept nogil:
        cdef Py_ssize_t size = self.size, pitch = self.pitch, first = 0, count = 0, stop, i, j
        cdef double signs[<int>PANEL]
        cdef double* row
        cdef double* panel
        cdef double factor
        for i in range(PANEL):
            signs[i] = -1
        while first < size:
            stop, panel = min(first + PANEL, size), self.upper + first * pitch
            for j in range(first, stop):
                row = self.upper + j * pitch + j
                for i in range(j - first):
                    factor = -panel[i * pitch + j]
                    self.products.add_multiple(factor, panel + i * pitch + j, size - j, row)
                if row[0] > NEGLIGIBLE_PIVOT * diagonal[j]:
                    self.least_pivot = min(self.least_pivot, row[0] / diagonal[j])
                    factor = 1 / sqrt(row[0])
                    for i in range(size - j):
                        row[i] *= factor
                else:
                    self.indefinite |= not row[0] >= NEGATIVE_PIVOT * diagonal[j]
                    memset(row, 0, (size - j) * sizeof(double))
                    dropped[count] = j
                    count += 1
            if stop < size:
                self.products.scale_rows(panel, &signs[0], PANEL, pitch, negated)
                self.products.rank_update(
                    negated + stop, panel + stop, PANEL, size - stop, pitch,
                    self.upper + stop * pitch + stop,
                )
            first = stop
        return count

    def forward(self, cnp.ndarray vector):
        """Solve `U'y = vector` in place. A dropped entry is left with what is unexplained."""
        cdef double* y = <double*>vector.data
        cdef const double* row
        cdef Py_ssize_t j
        for j in range(self.size):
            row = self.upper + j * self.pitch + j
            if row[0] != 0 and y[j] != 0:
                y[j] /= row[0]
                self.products.add_multiple(-y[j], row + 1, self.size - j - 1, y + j + 1)

    def backward(self, cnp.ndarray vector):
        """Solve `Ux = vector` in place. Dropped entries stay, and so give the null vectors."""
        cdef double* x = <double*>vector.data
        cdef const double* row
        cdef Py_ssize_t j
        for j in range(self.size - 1, -1, -1):
            row = self.upper + j * self.pitch + j
            if row[0] != 0:
                x[j] = (x[j] - self.products.dot(row + 1, x + j + 1, self.size - j - 1)) / row[0]

    def solve(self, cnp.ndarray vector):
        """A solution that is 0 in the dropped entries, in place."""
        cdef Py_ssize_t i
        self.forward(vector)
        for i in range(self.dropped.shape[0]):
            (<double*>vector.data)[(<const Py_ssize_t*>self.dropped.data)[i]] = 0
        self.backward(vector)


def descend_coordinates(
    cnp.ndarray hessian, cnp.ndarray l1, cnp.ndarray point, cnp.ndarray gradient, int sweeps
):
    """Minimise a quadratic plus `sum(l1*abs(point))`, one coordinate at a time.

    `point` and the quadratic's `gradient` there are updated in place. Stops after a sweep that
    changes no sign, and returns whether there was one.
    """
    cdef const Products* products = current_products()
    cdef Py_ssize_t size = point.shape[0], j
    cdef double* x = <double*>point.data
    cdef double* slope = <double*>gradient.data
    cdef const double* strength = <const double*>l1.data
    cdef const double* row
    cdef double pull, moved
    cdef bint settled = False
    with nogil:
        while sweeps and not settled:
            sweeps -= 1
            settled = True
            for j in range(size):
                row = <const double*>hessian.data + j * size
                pull = row[j] * x[j] - slope[j]
                # The margin keeps the twin of a column in use from entering on a rounding error.
                if fabs(pull) <= strength[j] * (1 + 1e-11):
                    moved = 0
                elif row[j] > 0:
                    moved = (pull - copysign(strength[j], pull)) / row[j]
                else:
                    continue
                if moved != x[j]:
                    settled &= strength[j] == 0 or moved * x[j] > 0
                    products.add_multiple(moved - x[j], row, size, slope)
                    x[j] = moved
    return settled

# One pass over X: what `fused.pyx` plans, and `tiles.pxd` carries out.

from fastloss._kernels.arrays.planes cimport Kind, Plane
from fastloss._kernels.driver.job cimport Job, Operand, Scratch
from fastloss._kernels.linear.lines cimport DenseKernels, SparseTile
from fastloss._kernels.linear.matrix cimport Matrix
from fastloss._kernels.simd.extended cimport extended


cdef enum:
    MAX_TASKS = 128

cdef enum Failure:
    NO_FAILURE
    BAD_VALUE
    BAD_STRUCTURE
    NO_MEMORY

cdef struct Partial:
    extended total
    extended mass
    double excess  # Of a smoothed loss: see `_linear/smoothing.py`.
    Failure failure

cdef struct Sweep:
    Matrix x
    Py_ssize_t outputs
    bint intercept

    const char* parameters[2]  # The point, and the direction of a Hessian product.
    Job* loss  # Over all the rows, with no scores attached.
    Plane offset  # Float64, if its data is not NULL.
    const double* width  # For each output, if the loss is to be smoothed.
    # With no loss, one of the two products alone: this takes the scores, or gives the slopes.
    # With a smoothed loss, it takes the curvatures, if its data is not NULL.
    Plane table

    SparseTile sparse
    Kind kind  # Of the arithmetic.
    const DenseKernels* kernels
    bint by_columns, staged, prefetching
    Py_ssize_t tile_rows
    Py_ssize_t tile_bytes  # Of the staged tile, or of the spans.
    Py_ssize_t score_stride, score_bytes, parameter_stride, parameter_bytes

    Py_ssize_t tasks, grains, grain  # Tasks share out the grains, of `grain` rows each.
    Py_ssize_t task_rows  # The most.
    char* workspaces
    Py_ssize_t workspace_bytes
    Py_ssize_t operand_bytes  # At a workspace's start: see `Workspace.operands`.
    double* sums  # One gradient per task, or NULL.
    Py_ssize_t size, sums_pitch
    double* result
    Partial partials[<int>MAX_TASKS]

cdef struct Workspace:
    char* scores[2]  # As `parameters`.
    char* slopes
    char* values  # For a smoothed loss, then copies of these and of the slopes.
    char* tile
    char* running  # The dense gradient of the last few tiles.
    char* ones
    Job job
    Operand* operands  # The job's own copies of the array parameters after the first.
    Py_ssize_t job_rows
    Scratch scratch

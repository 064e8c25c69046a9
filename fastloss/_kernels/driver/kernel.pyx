# cython: binding=False
"""The door from Python to the kernels: a `Kernel` is a formula with its parameters."""

cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from cpython.ref cimport Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.math cimport INFINITY, NAN, fabsl, sqrtl
from libc.stdlib cimport llabs
from libc.string cimport memcmp, memcpy, memset, strcpy

from fastloss._kernels.driver.block cimport *
from fastloss._kernels.driver.job cimport *
from fastloss._kernels.arrays.planes cimport *

import functools

import numpy as np

from fastloss._core import errors, inputs, runtime
from fastloss._core.spec import Pairing, Spec

cnp.import_array()

include "arrays.pxi"
include "results.pxi"
include "call.pxi"
include "passes.pxi"

cdef long isa_generation = 0
cdef const Converters* converters = NULL


def _forget_isa():
    global isa_generation, converters
    converters = <const Converters*><size_t>runtime.kernels("arrays.convert").converters()
    isa_generation += 1


runtime.follow_isa(_forget_isa)


@functools.cache
@cython.binding(True)
def _entries(module):
    return module.entries()


cdef object entry_of(Kernel kernel):
    return _entries(runtime.kernels(kernel.module))[kernel.name]


cdef Precision holding(long double scale, Precision precision) noexcept nogil:
    # The margins leave room for a square, or for a product with a gradient.
    scale = fabsl(scale)
    if scale == 0 or not scale < INFINITY or 1e-18 < scale < 1e18:
        return precision
    return max(precision, DOUBLE) if 1e-290 < scale < 1e290 else EXTENDED


cdef Reduction reduction_named(object name) except? MEAN:
    if isinstance(name, str):
        if name == "mean":
            return MEAN
        if name == "sum":
            return SUM
        if name == "none":
            return NONE
    raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {name!r}")


@cython.final
cdef class Kernel:
    """The formula `name` of the SIMD module `module`, with `parameters` in its struct's order.

    `axis` makes it a class loss. `by_column` is a parameter with one value per column. A kernel
    with two `pred_names` takes pairs for its prediction, `out` and `v`, and returns pairs. `root`
    makes the result the square root of the mean. `separable` says that a class's term does not
    depend on the other classes, or on how many there are.
    """

    def __init__(
        self, spec, str module, str name, tuple parameters=(), *, axis=None, class_weight=None,
        ignore_index=None, by_column=None, bint separable=False,
    ):
        cdef int i
        self.spec, axis, pred_names = spec, spec.class_axis, spec.predictions
        takes_truth, root = bool(spec.truths), spec.coupling == "total"
        if len(parameters) > MAX_PARAMETERS:
            raise ValueError(f"a kernel takes at most {MAX_PARAMETERS} parameters")
        self.module, self.name, self.pred_names = module, name, pred_names
        self.takes_truth, self.paired, self.root = takes_truth, len(pred_names) == 2, root
        self.per_class, self.axis = axis is not None, axis or 0
        self.ignore_index = NAN
        if ignore_index is not None:  # In halves, as it may have more digits than a double.
            self.ignore_index = <long double><double>(ignore_index >> 32) * 4294967296.0
            self.ignore_index += <double>(ignore_index & 0xFFFFFFFF)
        self.by_column, self.separable = by_column, separable
        self.narrowest = SINGLE
        for i in range(len(parameters)):
            self.parameters[i] = parameters[i]
            self.narrowest = holding(self.parameters[i], self.narrowest)
        if class_weight is not None:
            self.class_weights = weights_by_precision(class_weight, &self.narrowest)

    cdef int prepare(self, Job* job, Py_ssize_t classes, Precision precision) except -1:
        cdef int i
        with cython.critical_section(self):  # Without a GIL, first calls can come together.
            if self.isa_generation != isa_generation:
                address, self.nanoseconds = entry_of(self)
                self.function = <BlockKernel><size_t>address
                self.isa_generation = isa_generation
            job.kernel, job.nanoseconds = self.function, self.nanoseconds
        job.parameters, job.converters = self.parameters, converters
        job.precision = max(precision, self.narrowest)
        if self.takes_truth and classes > 1 << 24:  # Class numbers are held in the lanes' type.
            job.precision = max(job.precision, DOUBLE)
        job.slots, job.in_place, job.separable = 0, False, self.separable
        job.block.order, job.block.scale, job.block.stand_in = VALUE, 1, False
        job.block.classes, job.block.labelled = classes, False
        job.block.ignore_index = self.ignore_index
        for i in range(3):
            job.class_weight[i] = NULL
            if self.class_weights is not None:
                job.class_weight[i] = (<cnp.ndarray>self.class_weights[i]).data
        if self.class_weights is not None and len(self.class_weights[0]) != classes:
            raise ValueError(
                f"class_weight has {len(self.class_weights[0])} entries, "
                f"but there are {classes} classes"
            )
        return 0

    def evaluate(self, y_true, y_pred, sample_weight, reduction, bint return_grad, out):
        """The value, or the value and the gradient."""
        cdef Job job
        if out is not None and not return_grad:
            raise ValueError("out takes the gradient, so it needs return_grad=True")
        cdef Call call = start_call(self, &job, y_true, y_pred, reduction_named(reduction))
        call.add_weight(sample_weight)
        values = call.add_values(VALUES) if call.reduction == NONE else None
        grad = call.add_derivative(GRAD, out) if return_grad else None
        run(call, GRADIENT if return_grad else VALUE)
        value = reduced(call) if values is None else unwrapped(values)
        if not return_grad:
            return value
        return value, call.delivered(grad, out)

    def curvature(self, y_true, y_pred, sample_weight, reduction):
        """The gradient and the Hessian's diagonal."""
        cdef Job job
        cdef Call call = start_call(self, &job, y_true, y_pred, reduction_named(reduction))
        call.add_weight(sample_weight)
        grad, hess = call.add_derivative(GRAD, None), call.add_derivative(HESS, None)
        run(call, CURVATURE)
        return call.delivered(grad, None), call.delivered(hess, None)

    def boosting(
        self, y_true, y_pred, sample_weight, cnp.ndarray grad not None, cnp.ndarray hess not None,
        double scale=1, double ceiling=INFINITY, double stiffness=1,
    ):
        """Fill `grad` and `hess`, of any float type, with `scale` times each sample's gradient and
        positive stand-in Hessian. At a kink the stand-in is as high as `ceiling` allows."""
        cdef Job job
        cdef Call call = start_call(self, &job, y_true, y_pred, SUM)
        if not (same_shape(grad, call.full) and same_shape(hess, call.full)):
            raise ValueError(f"grad and hess must have the shape {shape_of(call.full)}")
        call.add_weight(sample_weight)
        attach(&job, GRAD, grad, call.class_axis, self.per_class)
        attach(&job, HESS, hess, call.class_axis, self.per_class)
        job.block.stand_in, job.block.scale = True, scale
        job.block.ceiling, job.block.stiffness = ceiling, stiffness
        job.precision = holding(ceiling, holding(scale, job.precision))
        run(call, CURVATURE)

    def product(self, y_true, y_pred, v, sample_weight, reduction):
        """The Hessian times `v`."""
        cdef Job job
        cdef Call call = start_call(self, &job, y_true, y_pred, reduction_named(reduction))
        call.add_direction(v)
        call.add_weight(sample_weight)
        product = call.add_derivative(HESS, None)
        run(call, CURVATURE)
        return call.delivered(product, None)

    def totals(self, y_true, y_pred, sample_weight):
        """The mean's numerator and denominator, as long doubles, and the number of samples."""
        cdef Job job
        cdef Call call = start_call(self, &job, y_true, y_pred, SUM)
        call.add_weight(sample_weight)
        run(call, VALUE)
        return (
            scalar_of(&job.outcome.total, LONG_DOUBLE_TYPE),
            scalar_of(&job.outcome.mass, LONG_DOUBLE_TYPE),
            job.samples,
        )

    def checked_mass(self, y_true, y_pred, sample_weight):
        """The mean's denominator, after validating the truth and the weights. Computes no loss."""
        cdef Job job
        cdef Call call = start_call(self, &job, y_true, y_pred, SUM)
        call.add_weight(sample_weight)
        arrange(&job)
        run_pass(call, CHECK, 1U << TRUTH | WEIGHT_SLOTS if self.per_class else INPUT_SLOTS)
        return scalar_of(&job.outcome.mass, LONG_DOUBLE_TYPE)

    def layout(self, y_true, y_pred, sample_weight):
        """How the arguments pair up, from their shapes alone."""
        cdef Job job
        cdef Call call = start_call(self, &job, y_true, y_pred, SUM)
        call.add_weight(sample_weight)
        return Pairing(
            call.sample_shape(), job.block.labelled,
            call.class_axis, call.truth_class_axis, call.weight_class_axis,
        )

    def transform(self, x, out=None):
        """For `special`: the array that the kernel writes in place of a gradient."""
        cdef Job job
        cdef Call call = start_call(self, &job, None, x, SUM)
        call.add_weight(None)
        result = call.add_derivative(GRAD, out)
        run(call, GRADIENT)
        return call.delivered(result, out)

    def reduce_rows(self, x, scales, bint return_sign):
        """For `special`: one value for each row, or a value and a sign."""
        cdef Job job
        cdef Call call = start_call(self, &job, scales, x, NONE)
        call.add_weight(None)
        values = call.add_values(VALUES)
        signs = call.add_values(SIGNS) if return_sign else None
        run(call, VALUE)
        return (unwrapped(values), unwrapped(signs)) if return_sign else unwrapped(values)


WEIGHTS_ONLY = Kernel(Spec(), "losses.elementwise", "weights_only")
ABSOLUTE_ERROR = Kernel(Spec(), "losses.elementwise", "pinball", (1.0, 1.0))


cdef tuple weights_by_precision(cnp.ndarray doubles, Precision* narrowest):
    cdef const double* weights = <const double*>doubles.data
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(doubles)):
        narrowest[0] = holding(weights[i], narrowest[0])
    singles = cnp.PyArray_Cast(doubles, cnp.NPY_FLOAT) if narrowest[0] == SINGLE else doubles
    return singles, doubles, cnp.PyArray_Cast(doubles, cnp.NPY_LONGDOUBLE)


cdef enum:
    REMEMBERED = 8

cdef dict recent_kernels = {}  # By loss class: a tuple of (*parameters, kernel), newest first.


cdef inline bint is_kept(PyObject* entry, int index, object given) except -1:
    cdef PyObject* kept = PyTuple_GET_ITEM(<object>entry, index)
    return kept == <PyObject*>given or is_unchanged(<object>kept, given)


cdef bint is_unchanged(object kept, object given) except -1:
    if type(kept) is not type(given):
        return False
    if not cnp.PyArray_CheckExact(kept):
        return kept == given
    cdef cnp.ndarray a = <cnp.ndarray>kept, b = <cnp.ndarray>given
    return (
        a.descr is b.descr and same_shape(a, b) and cnp.PyArray_IS_C_CONTIGUOUS(b)
        and memcmp(a.data, b.data, cnp.PyArray_NBYTES(a)) == 0
    )


def kernel_for(cls, a=None, b=None, c=None, d=None, e=None, /):
    """The kernel of a loss class with these parameters, without validating them on every call.

    `functools.lru_cache` would cost a tenth of a small call, and would trust mutable parameters.
    """
    cdef tuple recent = recent_kernels.get(cls, ())
    cdef PyObject* entry
    cdef Py_ssize_t i
    for i in range(len(recent)):
        entry = PyTuple_GET_ITEM(recent, i)
        if (
            is_kept(entry, 0, a) and is_kept(entry, 1, b) and is_kept(entry, 2, c)
            and is_kept(entry, 3, d) and is_kept(entry, 4, e)
        ):
            return <object>PyTuple_GET_ITEM(<object>entry, 5)
    kept = (a, b, c, d, e)
    kernel = cls(**dict(zip(cls._parameter_names, kept)))._kernel
    copies = []
    for parameter in kept:
        if cnp.PyArray_CheckExact(parameter) and kind_of(parameter) != UNSUPPORTED:
            parameter = parameter.copy()
        elif not (parameter is None or isinstance(parameter, (float, int))):
            return kernel
        copies.append(parameter)
    recent_kernels[cls] = ((*copies, kernel),) + recent[:REMEMBERED - 1]
    return kernel


def check_out(out, cnp.ndarray argument):
    """Raise unless `out` can take the gradient with respect to `argument`."""
    checked_out(out, argument)


def empty_singles(Py_ssize_t count):
    """Room for float32 results, from where any result of that size would come."""
    if count * 4 < SMALLEST_ALIGNED:
        return np.empty(count, FLOAT32_TYPE)
    return aligned_like(np.broadcast_to(0, count), FLOAT32_TYPE)

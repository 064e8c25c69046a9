"""The door from Python to the kernels: what can be computed with a formula."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.math cimport INFINITY, isfinite
from libc.string cimport memcmp, memset

from fastloss._kernels.arrays.kinds cimport kind_of
from fastloss._kernels.arrays.planes cimport UNSUPPORTED
from fastloss._kernels.arrays.scalars cimport boxed
from fastloss._kernels.block cimport (
    CHECK, CURVATURE, DOUBLE, GRAD, GRADIENT, HESS, INPUT_SLOTS, PRED, SIGNS, SINGLE, TRUTH, VALUE,
    VALUES, Block, Order,
)
from fastloss._kernels.driver.call cimport MEAN, NONE, SUM, Call, Reduction, paired_up, start_call
from fastloss._kernels.driver.job cimport Job, holding
from fastloss._kernels.driver.operands cimport (
    checked_out, empty_like, same_shape, scalar_of, shape_of, unwrapped
)
from fastloss._kernels.driver.outputs cimport (
    add_derivative, add_values, arrays_per_derivative, delivered, is_constant
)
from fastloss._kernels.driver.passes cimport WEIGHT_SLOTS, begin, mean_of, run_one_pass, run_pass
from fastloss._kernels.driver.planning cimport arrange, plan
from fastloss._kernels.driver.two_pass cimport reduce, root_of_mean, run_two_passes
from fastloss._kernels.driver.underflow cimport may_magnify
from fastloss._kernels.simd.extended cimport extended

from fastloss._core.spec import Pairing, Spec

cnp.import_array()

cdef Formula ABSOLUTE_ERROR = Formula(
    Spec(), "losses.regression_kernels", "pinball", {"under": 1.0, "over": 1.0}
)


cdef extended run(Call call, Order order) except? -1:
    """The reduced value."""
    if call.formula.is_two_pass and call.reduction == MEAN:
        return run_two_passes(call, order, root_of_mean, ABSOLUTE_ERROR)
    run_one_pass(call, order)
    return mean_of(call.job) if call.reduction == MEAN else call.job.outcome.total


cdef inline bint is_one_plain_block(object x) noexcept:
    if not cnp.PyArray_CheckExact(x):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>x
    return (
        cnp.PyArray_TYPE(array) in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE) and array.ndim > 0
        and cnp.PyArray_ISCARRAY_RO(array) and 0 < cnp.PyArray_SIZE(array) <= 1024
    )


cdef object transform_at_once(Formula formula, Job* job, cnp.ndarray x):
    """Planning would take longer than the kernel does. None if the numbers need more care."""
    cdef cnp.ndarray result = empty_like(x, cnp.PyArray_TYPE(x))
    cdef Block block
    memset(&block, 0, sizeof(block))
    block.precision = SINGLE if cnp.PyArray_TYPE(x) == cnp.NPY_FLOAT else DOUBLE
    block.at[<int>PRED], block.at[<int>GRAD] = x.data, result.data
    block.count, block.order, block.scale = cnp.PyArray_SIZE(x), GRADIENT, 1
    formula.prepare(job, 0, block.precision)
    job.kernel(job.parameters, &block)
    return result if isfinite(<double>block.total) else None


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
cdef class Kernel(Formula):
    """A formula with the calls that the losses are made of."""

    cdef object plan_values(self, Job* job, y_true, y_pred, sample_weight):
        cdef Call call = paired_up(self, job, SUM, y_true, y_pred, sample_weight, None, None)
        arrange(job)
        plan(job)
        job.averages = False
        job.block.watches_underflow = may_magnify(job)
        return call

    def evaluate(
        self, y_true, y_pred, sample_weight, reduction, bint return_grad, out, upstream=None,
        values=None,
    ):
        """The value, or the value and the gradient. `values` takes an unreduced value, or is False
        if only the gradient is wanted."""
        cdef Job job
        if out is not None and not return_grad:
            raise ValueError("out takes the gradient, so it needs return_grad=True")
        cdef Call call = paired_up(
            self, &job, reduction_named(reduction), y_true, y_pred, sample_weight, None, upstream
        )
        if return_grad and out is None:
            call.new_results = arrays_per_derivative(call)
            call.new_results += call.reduction == NONE and values is None and call.pred_axis < 0
        wants_values = call.reduction == NONE and values is not False
        values = add_values(call, VALUES, values) if wants_values else None
        grad = add_derivative(call, GRAD, out) if return_grad else None
        cdef double reduced = run(call, GRADIENT if return_grad else VALUE)
        value = scalar_of(&reduced, cnp.NPY_DOUBLE) if values is None else unwrapped(values)
        if not return_grad:
            return value
        return value, delivered(call, grad, out)

    def curvature(self, y_true, y_pred, sample_weight, reduction, out=None):
        """The gradient and the Hessian's diagonal."""
        cdef Job job
        cdef Call call = paired_up(
            self, &job, reduction_named(reduction), y_true, y_pred, sample_weight, None, None
        )
        grad_out = hess_out = None
        if out is not None:
            if not (isinstance(out, (tuple, list)) and len(out) == 2):
                raise TypeError("out must be a pair: for the gradient and for the Hessian")
            (grad_out, hess_out), call.outs = out, []
        call.new_results = 2 * arrays_per_derivative(call)
        grad, hess = add_derivative(call, GRAD, grad_out), add_derivative(call, HESS, hess_out)
        run(call, CURVATURE)
        return delivered(call, grad, grad_out), delivered(call, hess, hess_out)

    def boosting(
        self, y_true, y_pred, sample_weight, cnp.ndarray grad not None, cnp.ndarray hess not None,
        double scale=1, double ceiling=INFINITY, double class_factor=1,
    ):
        """See `protocol.fill_for_boosting`."""
        cdef Job job
        cdef Call call = paired_up(self, &job, SUM, y_true, y_pred, sample_weight, None, None)
        if call.separate is not None or is_constant(call, call.pred):
            raise ValueError("a booster needs one array with a score for every sample")
        if not (same_shape(grad, call.pred) and same_shape(hess, call.pred)):
            raise ValueError(f"grad and hess must have the shape {shape_of(call.pred)}")
        call.add_array(GRAD, grad, call.pred_axis, self.per_class)
        call.add_array(HESS, hess, call.pred_axis, self.per_class)
        job.block.stand_in, job.block.scale = True, scale
        job.block.ceiling, job.block.class_factor = ceiling, class_factor
        job.precision = holding(ceiling, job.precision)
        run(call, CURVATURE)

    def product(self, y_true, y_pred, v, sample_weight, reduction, out=None):
        """The Hessian times `v`."""
        cdef Job job
        cdef Call call = paired_up(
            self, &job, reduction_named(reduction), y_true, y_pred, sample_weight, v, None
        )
        call.add_direction(v)
        call.new_results = arrays_per_derivative(call)
        product = add_derivative(call, HESS, out)
        run(call, CURVATURE)
        return delivered(call, product, out)

    def totals(self, y_true, y_pred, sample_weight):
        """The mean's numerator and denominator, each an `Extended`, and the number of samples."""
        cdef Job job
        cdef Call call = paired_up(self, &job, SUM, y_true, y_pred, sample_weight, None, None)
        if self.is_two_pass:
            begin(call)
            reduce(call, ABSOLUTE_ERROR)
        else:
            run_one_pass(call, VALUE)
        return boxed(job.outcome.total), boxed(job.outcome.mass), job.samples

    def checked_mass(self, y_true, y_pred, sample_weight):
        """The mean's denominator, after validating the truth and the weights. Computes no loss."""
        cdef Job job
        cdef Call call = paired_up(self, &job, SUM, y_true, y_pred, sample_weight, None, None)
        arrange(&job)
        run_pass(call, CHECK, 1U << TRUTH | WEIGHT_SLOTS if self.per_class else INPUT_SLOTS)
        return boxed(job.outcome.mass)

    def layout(self, y_true, y_pred, sample_weight):
        """How the arguments pair up, from their shapes alone."""
        cdef Job job
        cdef Call call = paired_up(self, &job, SUM, y_true, y_pred, sample_weight, None, None)
        return Pairing(
            call.sample_shape(), job.block.labelled,
            call.pred_axis, call.truth_axis, call.weight_axis,
        )

    def transform(self, x, out=None):
        """For `special`: the array that the kernel writes in place of a gradient."""
        cdef Job job
        if out is None and not self.per_class and is_one_plain_block(x):
            result = transform_at_once(self, &job, <cnp.ndarray>x)
            if result is not None:
                return result
        cdef Call call = start_call(self, &job, None, x, SUM)
        call.add_weight(None)
        result = add_derivative(call, GRAD, out)
        run(call, GRADIENT)
        return delivered(call, result, out)

    def reduce_rows(self, x, scales, bint return_sign):
        """For `special`: one value for each row, or a value and a sign."""
        cdef Job job
        cdef Call call = start_call(self, &job, scales, x, NONE)
        call.add_weight(None)
        values = add_values(call, VALUES, None)
        signs = add_values(call, SIGNS, None) if return_sign else None
        run(call, VALUE)
        return (unwrapped(values), unwrapped(signs)) if return_sign else unwrapped(values)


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
        elif not (parameter is None or isinstance(parameter, (float, int, str))):
            return kernel
        copies.append(parameter)
    recent_kernels[cls] = ((*copies, kernel),) + recent[:REMEMBERED - 1]
    return kernel


def check_out(out, cnp.ndarray argument):
    """Raise unless `out` can take the gradient with respect to `argument`."""
    checked_out(out, None, argument)

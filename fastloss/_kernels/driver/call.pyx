"""One call's inputs, paired up. This is the only copy of the rules for shapes and weights."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY

from fastloss._kernels.arrays.kinds cimport kind_of
from fastloss._kernels.arrays.planes cimport UNMASKED, UNSUPPORTED
from fastloss._kernels.block cimport (
    CLASS_LABEL, DECLARED, DIRECTION, DOUBLE, MASK, NON_NEGATIVE, PARAMETER, POSITIVE, PRED,
    PROBABILITY, SIGN_LABEL, SINGLE, TARGET_PROBABILITY, TRUTH, UPSTREAM, WEIGHT, WEIGHT_VALUE,
)
from fastloss._kernels.driver.job cimport SPARE_OPERANDS, has
from fastloss._kernels.driver.operands cimport (
    attach, describe, is_narrow, pairs_with, same_shape, shape_of
)

import numpy as np

from fastloss._core import errors, inputs
from fastloss._core.spec import Spec

cnp.import_array()

cdef dict EXPECTED = {
    PROBABILITY: (
        "probabilities in [0, 1] (for logits, use a loss that starts with sigmoid_ or softmax_)"
    ),
    NON_NEGATIVE: "numbers that are not negative",
    POSITIVE: "numbers above 0",
    TARGET_PROBABILITY: "targets in [0, 1]",
    SIGN_LABEL: "labels that are 0 or 1, or -1 or 1",
    CLASS_LABEL: "class indices, whole numbers from 0 to {last_class}",
    WEIGHT_VALUE: "finite weights that are not negative",
}


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Separate:
    """A prediction's columns, each an array of its own. `v`, `out` and results are then tuples."""

    def __cinit__(self, tuple columns not None):
        self.columns = columns


cdef inline cnp.ndarray as_array(object data, str name):
    """An array of a supported kind: a plain ndarray, or a masked array with something masked."""
    if cnp.PyArray_CheckExact(data) and kind_of(<cnp.ndarray>data) != UNSUPPORTED:
        return <cnp.ndarray>data
    return inputs.as_array(data, name)


cdef int column_axis(cnp.ndarray array, str name, tuple columns) except -1:
    if array.ndim == 0 or array.shape[array.ndim - 1] != len(columns):
        raise ValueError(
            f"{name} must have {len(columns)} columns along its last axis ({', '.join(columns)}), "
            f"but has shape {shape_of(array)}"
        )
    return array.ndim - 1


cdef int check_shared_truth(cnp.ndarray truth, cnp.ndarray pred, Py_ssize_t count) except -1:
    """Rows may keep the last axis. A vector does not, as it could as well be a truth per row."""
    cdef tuple given = shape_of(truth), shape = shape_of(pred), rows = shape[:pred.ndim - 1]
    if shape[len(rows):] == (count,) and (
        not given or given == rows or (rows and given in (shape, (*rows, 1)))
    ):
        return 0
    raise ValueError(
        f"y_pred must have y_true's shape and then an axis of {count} predictions, "
        f"{(*given, count)}, but has shape {shape}"
    )


cdef inline int sample_axes(cnp.ndarray array, int axis) noexcept:
    return array.ndim - (axis >= 0)


cdef void weigh_by_first_mask(Job* job) noexcept:
    cdef Operand* weight = &job.operands[<int>WEIGHT]
    weight[0] = job.operands[<int>MASK]
    job.slots |= 1U << WEIGHT
    if weight.next:
        job.operands[<int>MASK] = weight.next[0]
    else:
        job.slots &= ~(1U << MASK)
    weight.kind = UNMASKED
    weight.next = NULL


cdef int refuse_binary_problem(Call call) except -1:
    """One logit for each sample fits a softmax loss's shapes in two ways, and is wrong in both."""
    if call.job.block.classes == 1:
        raise ValueError(
            f"y_pred has shape {shape_of(call.pred)}, so there is one class along axis "
            f"{call.formula.axis}, and its softmax is always 1; for one logit per sample, use "
            "sigmoid_cross_entropy"
        )
    if call.job.axes or call.job.block.labelled or not call.formula.takes_indices:
        return 0
    ones = np.count_nonzero(call.truth == 1)
    if ones > 1 and ones == np.count_nonzero(call.truth):
        count = call.job.block.classes
        raise ValueError(
            f"y_pred is one row of {count} logits, but y_true holds {ones} ones, so these look "
            f"like {count} binary samples; use sigmoid_cross_entropy, or give both a leading axis "
            "if they are one row"
        )
    return 0


cdef int add_masked_members(Call call) except -1:
    """The kernel leaves them out. Only an ensemble with no other member is skipped."""
    mask = np.ma.getmaskarray(call.pred)
    empty = np.asarray(mask.all(call.pred_axis))
    call.keep((mask, empty))
    call.add_array(PRED, call.pred, call.pred_axis, True)
    call.add_array(PARAMETER, mask, call.pred_axis, True)
    return call.add_array(MASK, empty, -1, False)


cdef int add_other_rows(Call call) except -1:
    names = call.formula.pred_names
    for name, rows in zip(names[1:], call.separate[1:]):
        if not same_shape(rows, call.pred):
            raise ValueError(
                f"{name} has shape {shape_of(rows)}, but {names[0]} has {shape_of(call.pred)}"
            )
        call.add_input(PRED, rows, call.pred_axis, True)
    return 0


cdef int add_one_truth_per_row(Call call) except -1:
    cdef cnp.ndarray truth = call.truth
    call.job.block.labelled = call.formula.has_rivals
    if call.formula.has_rivals and call.job.block.classes == 1:
        raise ValueError(
            f"y_pred has shape {shape_of(call.pred)}, so there is one class along axis "
            f"{call.formula.axis}, and it has no rival; for one score per sample, use hinge"
        )
    if not (
        truth.ndim == 0 or (truth.ndim == call.job.axes and call.leads_samples(truth, -1, False))
        or call.is_sample_column(truth)
    ):
        if not call.keeps_class_axis(truth, False):
            raise ValueError(
                f"y_true has shape {shape_of(truth)}, but y_pred has shape {shape_of(call.pred)}; "
                f"give one {'class index' if call.formula.has_rivals else 'number'} for each row "
                f"along axis={call.formula.axis}, in the shape {call.sample_shape()}"
            )
        call.truth_axis = call.pred_axis
    return call.add_input(TRUTH, truth, call.truth_axis, False)


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Call:
    cdef int keep(self, object owner) except -1:
        if self.kept is None:
            self.kept = []
        self.kept.append(owner)
        return 0

    cdef Operand* spare_operand(self) except NULL:
        if self.spares_used < SPARE_OPERANDS:
            self.spares_used += 1
            return &self.job.spares[self.spares_used - 1]
        cdef bytearray memory = bytearray(sizeof(Operand))
        self.keep(memory)
        return <Operand*><char*>memory

    cdef int add_array(self, Slot slot, cnp.ndarray array, int axis, bint per_class) except -1:
        """As the slot's first columns, or after those that it has."""
        if not has(self.job, slot):
            attach(self.job, slot, array, axis, per_class)
            return 0
        cdef Operand* last = &self.job.operands[<int>slot]
        while last.next:
            last = last.next
        last.next = self.spare_operand()
        describe(self.job, last.next, array, axis, 0)
        last.next.per_class = per_class
        return 0

    cdef int add_input(self, Slot slot, cnp.ndarray array, int axis, bint per_class) except -1:
        self.add_array(slot, array, axis, per_class)
        if not cnp.PyArray_CheckExact(array):
            mask = inputs.sample_mask(array, axis, self.job.axes)
            self.keep(mask)
            self.add_array(MASK, mask, -1, False)
        return 0

    cdef int add_element_input(self, Slot slot, cnp.ndarray array, int axis, str name) except -1:
        if array is not self.full or axis >= 0:
            if not pairs_with(array, sample_axes(array, axis), self.full, self.job.axes):
                shape, other = shape_of(array), shape_of(self.full)
                if self.pred_axis >= 0 or self.truth_axis >= 0:
                    name, shape = f"{name}, without columns,", shape[:sample_axes(array, axis)]
                    other = self.sample_shape()
                raise errors.shapes_differ(name, shape, self.full_name, other)
        return self.add_input(slot, array, axis, False)

    cdef int add_elements(self) except -1:
        cdef Job* job = self.job
        cdef Formula formula = self.formula
        cdef cnp.ndarray pred
        cdef int axis, column
        self.pred_axis = self.truth_axis = -1
        if formula.predictions > 1 and self.separate is None:
            self.pred_axis = column_axis(self.pred, "y_pred", formula.pred_names)
        if formula.truths > 1:
            self.truth_axis = column_axis(self.truth, "y_true", formula.spec.truths)
        self.full, job.axes = self.pred, sample_axes(self.pred, self.pred_axis)
        self.full_name = "y_pred" if self.pred_axis >= 0 else formula.pred_names[0]
        self.narrow = is_narrow(self.pred)
        cdef bint single = self.narrow
        if self.separate is not None:
            for column in range(formula.predictions):
                pred, name = self.separate[column], formula.pred_names[column]
                single &= is_narrow(pred)
                if pred.ndim and not job.axes:  # A scalar beside an array does not set the type.
                    self.full, self.full_name, self.narrow, job.axes = pred, name, True, pred.ndim
                if pred.ndim or not job.axes:
                    self.narrow &= is_narrow(pred)
        if not job.axes and self.truth is not None:
            self.full, job.axes = self.truth, sample_axes(self.truth, self.truth_axis)
        formula.prepare(job, 0, SINGLE if single else DOUBLE)
        for axis in range(job.axes):
            job.shape[axis] = self.full.shape[axis]
        if formula.arrays is not None and formula.spec.shares_truth:
            check_shared_truth(self.truth, self.pred, formula.spec.parameter_shape[0])
            self.add_input(TRUTH, self.truth, -1, False)
        elif self.truth is not None:
            self.add_element_input(TRUTH, self.truth, self.truth_axis, "y_true")
            job.truth_slack = formula.truth_slack(self.truth)
        if self.separate is None:
            self.add_input(PRED, self.pred, self.pred_axis, False)
        else:
            for column in range(formula.predictions):
                self.add_element_input(PRED, self.separate[column], -1, formula.pred_names[column])
        if formula.arrays is not None:
            self.keep(formula.attach_arrays(job))
        return 0

    cdef int add_rows(self) except -1:
        cdef Job* job = self.job
        cdef cnp.ndarray pred = self.pred
        cdef Py_ssize_t wanted = self.formula.axis
        cdef int axis
        if not -pred.ndim <= wanted < pred.ndim:
            raise errors.no_class_axis(self.formula.pred_names[0], shape_of(pred), wanted)
        self.pred_axis = wanted + pred.ndim if wanted < 0 else wanted
        if pred.shape[self.pred_axis] == 0:
            raise errors.no_classes(self.formula.pred_names[0], shape_of(pred), wanted)
        self.full, self.narrow, self.truth_axis = pred, is_narrow(pred), -1
        others = () if self.separate is None else self.separate[1:]
        for other in others:
            self.narrow &= is_narrow(other)
        self.formula.prepare(job, pred.shape[self.pred_axis], SINGLE if self.narrow else DOUBLE)
        job.axes = pred.ndim - 1
        for axis in range(job.axes):
            job.shape[axis] = pred.shape[axis + (axis >= self.pred_axis)]
        if self.formula.has_members and not cnp.PyArray_CheckExact(pred):
            add_masked_members(self)
        else:
            self.add_input(PRED, pred, self.pred_axis, True)
        if others:
            add_other_rows(self)
        if self.formula.has_members or self.formula.has_rivals:
            add_one_truth_per_row(self)
        elif self.truth is not None:
            self.add_class_truth(self.truth)
        if self.formula.is_softmax_loss:
            refuse_binary_problem(self)
        return 0

    cdef int add_class_truth(self, cnp.ndarray truth) except -1:
        cdef Job* job = self.job
        job.block.labelled = not same_shape(truth, self.pred)
        self.truth_axis = self.pred_axis
        if not job.block.labelled:
            if job.block.ignore_index == job.block.ignore_index:
                raise ValueError(
                    "ignore_index needs class indices, but y_true has the prediction's shape, "
                    "so it holds distributions; give those rows a sample_weight of 0"
                )
            job.truth_slack = self.formula.truth_slack(truth)
        elif not self.formula.takes_indices:
            raise ValueError(
                f"y_true has shape {shape_of(truth)}, but must have the shape of "
                f"{self.formula.pred_names[0]}, {shape_of(self.pred)}"
            )
        elif truth.ndim == 0 or (truth.ndim == job.axes and self.leads_samples(truth, -1, False)):
            self.truth_axis = -1
        elif self.is_sample_column(truth):
            self.truth_axis = -1
        elif not self.keeps_class_axis(truth, False):
            raise errors.bad_class_truth(shape_of(truth), shape_of(self.pred), self.sample_shape())
        return self.add_input(TRUTH, truth, self.truth_axis, not job.block.labelled)

    cdef bint leads_samples(self, cnp.ndarray array, int class_axis, bint ones_too) noexcept:
        """Its axes, but for `class_axis`, are as long as the first sample axes."""
        cdef int axis, place = 0
        for axis in range(array.ndim):
            if axis == class_axis:
                continue
            if array.shape[axis] != self.job.shape[place] and not (
                ones_too and array.shape[axis] == 1
            ):
                return False
            place += 1
        return True

    cdef bint is_sample_column(self, cnp.ndarray array) noexcept:
        return (
            self.job.axes == 1 and array.ndim == 2 and array.shape[1] == 1
            and array.shape[0] == self.job.shape[0]
        )

    cdef bint keeps_class_axis(self, cnp.ndarray array, bint ones_too) noexcept:
        return (
            self.formula.per_class and array.ndim == self.job.axes + 1
            and array.shape[self.pred_axis] == 1
            and self.leads_samples(array, self.pred_axis, ones_too)
        )

    cdef tuple sample_shape(self):
        """From the arguments, as a job that has run has merged its axes."""
        shape = shape_of(self.full)
        axis = self.pred_axis if self.full is self.pred else self.truth_axis
        if self.separate is not None and self.full is not self.truth and not self.formula.per_class:
            axis = -1
        return shape if axis < 0 else shape[:axis] + shape[axis + 1:]

    cdef int per_sample_axis(self, cnp.ndarray array, str name) except -2:
        """For a number per sample: the class axis if it kept that, and otherwise -1."""
        cdef int axes = self.job.axes
        if array.ndim <= axes and self.leads_samples(array, -1, array.ndim == axes):
            return -1
        if self.keeps_class_axis(array, True):
            return self.pred_axis
        if self.is_sample_column(array):
            return -1
        error = errors.bad_weight_shape(shape_of(array), self.sample_shape())
        raise errors.renamed(error, sample_weight=name)

    cdef int add_weight(self, object sample_weight) except -1:
        """After every other input, as their masks need a weight to set to 0."""
        self.weight_axis = -1
        if sample_weight is not None:
            self.weight = as_array(sample_weight, "sample_weight")
            self.weight_axis = self.per_sample_axis(self.weight, "sample_weight")
            self.add_input(WEIGHT, self.weight, self.weight_axis, False)
        elif has(self.job, MASK):
            weigh_by_first_mask(self.job)
        return 0

    cdef int add_upstream(self, object upstream) except -1:
        if not isinstance(upstream, float):
            array = as_array(upstream, "upstream")
            upstream = array if cnp.PyArray_CheckExact(array) else array.filled(0)
            if upstream.ndim and self.reduction != NONE:
                raise ValueError(
                    f"upstream has shape {upstream.shape}, but a reduced loss takes one number; "
                    'for one per sample, give reduction="none"'
                )
        cdef double factor
        if isinstance(upstream, float) or not upstream.ndim:
            factor = upstream
            if 0 < factor < INFINITY:  # Kernels take only such scales, which then cost nothing.
                self.job.block.scale = factor
                return 0
        self.upstream = np.asarray(upstream)
        axis = self.per_sample_axis(self.upstream, "upstream")
        return self.add_array(UPSTREAM, self.upstream, axis, False)

    cdef int add_one_direction(self, object v, cnp.ndarray pred) except -1:
        cdef cnp.ndarray array = as_array(v, "v")
        if not cnp.PyArray_CheckExact(array):
            array = array.filled(0)
        cdef bint fits = same_shape(array, pred)
        if self.pred_axis < 0:
            fits = pairs_with(array, array.ndim, pred, pred.ndim) and (pred.ndim or not array.ndim)
        elif not array.ndim:
            array, fits = np.broadcast_to(array, shape_of(pred)), True
        if not fits:
            raise errors.shapes_differ("v", shape_of(array), "the prediction", shape_of(pred))
        self.directions.append(array)
        return self.add_array(DIRECTION, array, self.pred_axis, self.formula.per_class)

    cdef int add_direction(self, object v) except -1:
        self.directions = []
        if self.separate is None:
            return self.add_one_direction(v, self.pred)
        for part, pred in zip(self.one_for_each(v, "v"), self.separate):
            self.add_one_direction(part, pred)
        return 0

    cdef tuple one_for_each(self, object arrays, str name):
        names = self.formula.pred_names
        if not (isinstance(arrays, (tuple, list)) and len(arrays) == len(names)):
            raise TypeError(f"{name} must be a tuple of arrays, for {' and '.join(names)}")
        return tuple(arrays)

    cdef object fault_error(self, Fault fault):
        shape = self.sample_shape()
        order = [self.job.axis_order[place] for place in range(len(shape))]
        sample = errors.sample_index(fault.sample, shape, order)
        if fault.slot == WEIGHT:
            name, array, axis = "sample_weight", self.weight, self.weight_axis
        elif fault.slot == TRUTH:
            name, array, axis = "y_true", self.truth, self.truth_axis
        else:
            name, array, axis = self.formula.pred_names[0], self.pred, self.pred_axis
        if axis >= 0 and not self.formula.per_class:
            sample = (sample + [0])[:axis]
        if axis >= 0:
            sample.insert(axis, fault.class_index)
        if fault.domain == DECLARED:
            expected = self.formula.expected[fault.class_index]
        else:
            expected = EXPECTED[fault.domain].format(last_class=self.job.block.classes - 1)
        return errors.bad_value(name, array, sample, expected)


cdef int check_names(
    Formula formula, y_true, y_pred, sample_weight, v, upstream
) except -1:
    if type(y_pred) is not Separate:
        inputs.check_names(formula.spec, y_true, y_pred, sample_weight, v, upstream)
        return 0
    cdef tuple columns = (<Separate>y_pred).columns
    cdef Py_ssize_t k
    for k in range(1, len(columns)):
        if not (may_have_names(y_true) or may_have_names(columns[0]) or may_have_names(columns[k])):
            continue
        try:
            inputs.check_names(formula.spec, y_true, columns[0], sample_weight, columns[k])
        except ValueError as error:
            names = formula.pred_names
            raise errors.renamed(error, y_pred=names[0], v=names[k]) from None
    return 0


cdef tuple as_arrays(tuple columns, tuple names):
    if len(columns) != len(names):
        raise ValueError(f"the prediction must have the columns {names}, but has {len(columns)}")
    cdef Py_ssize_t k
    for k in range(len(names)):
        array = as_array(columns[k], names[k])
        if array is not columns[k]:
            columns = (*columns[:k], array, *columns[k + 1:])
    return columns


cdef Call start_call(Formula formula, Job* job, object y_true, object y_pred, Reduction reduction):
    cdef Call call = Call.__new__(Call)
    call.formula, call.job, call.reduction = formula, job, reduction
    if formula.takes_truth or y_true is not None:
        call.truth = as_array(y_true, "y_true")
    if type(y_pred) is Separate:
        call.separate = as_arrays((<Separate>y_pred).columns, formula.pred_names)
        call.pred = call.separate[0]
    else:
        name = formula.pred_names[0] if formula.predictions == 1 else "y_pred"
        call.pred = as_array(y_pred, name)
    if formula.of_residual and cnp.PyArray_ISINTEGER(call.pred) and call.separate is None:
        call.truth, call.pred = inputs.exact_differences(call.truth, call.pred)
    if formula.per_class:
        call.add_rows()
    else:
        call.add_elements()
    return call


cdef Formula WEIGHTS = Formula(Spec(truths=()), "arrays.convert", "sum_weights")


cdef Call start_weights_call(Job* job, cnp.ndarray weight):
    cdef Call call = start_call(WEIGHTS, job, None, weight, SUM)
    call.add_weight(weight)
    return call

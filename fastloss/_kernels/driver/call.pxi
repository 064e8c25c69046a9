# One call: pairs the arguments up as the conventions say, and makes the outputs.

cdef enum Reduction:
    MEAN
    SUM
    NONE

cdef cnp.ndarray UNIT_WEIGHT = np.ones((), np.float32)


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(8)
cdef class Call:
    cdef Kernel kernel
    cdef Job* job  # On the caller's stack.
    cdef Reduction reduction
    cdef cnp.ndarray truth, pred, second, weight, direction, second_direction
    cdef cnp.ndarray full  # The argument that has the shape of all the elements.
    cdef cnp.ndarray mask, second_mask
    cdef int class_axis, truth_class_axis, weight_class_axis
    cdef bint narrow

    cdef int add_input(
        self, Slot slot, cnp.ndarray array, int class_axis, bint per_class
    ) except -1:
        attach(self.job, slot, array, class_axis, per_class)
        if not cnp.PyArray_CheckExact(array):
            self.add_mask(inputs.sample_mask(array, class_axis, self.job.axes))
        return 0

    cdef int add_mask(self, cnp.ndarray mask) except -1:
        if self.mask is None:
            self.mask = mask
            attach(self.job, MASK, mask, -1, False)
        else:
            if self.second_mask is not None:
                mask = np.asarray(self.second_mask | mask)
            self.second_mask = mask
            attach(self.job, SECOND_MASK, mask, -1, False)
        return 0

    cdef int check_pairs(self, cnp.ndarray array, str name) except -1:
        if array is None or pairs_with(array, self.full):
            return 0
        full_name = self.kernel.pred_names[self.full is self.second]
        raise errors.shapes_differ(name, shape_of(array), full_name, shape_of(self.full))

    cdef int add_elements(self) except -1:
        cdef Job* job = self.job
        cdef int axis
        self.class_axis = self.truth_class_axis = -1
        self.full = self.pred
        if self.full.ndim == 0 and self.second is not None:
            self.full = self.second
        if self.full.ndim == 0 and self.truth is not None:
            self.full = self.truth
        self.check_pairs(self.truth, "y_true")
        self.check_pairs(self.second, "log_var")
        self.narrow = is_narrow(self.pred)
        if self.second is not None and self.second.ndim >= min(self.pred.ndim, 1):
            self.narrow = is_narrow(self.second) and (self.narrow or self.full is self.second)
        single = is_narrow(self.pred) and (self.second is None or is_narrow(self.second))
        self.kernel.prepare(job, 0, SINGLE if single else DOUBLE)
        job.axes = self.full.ndim
        for axis in range(job.axes):
            job.shape[axis] = self.full.shape[axis]
        self.add_input(PRED, self.pred, -1, False)
        if self.truth is not None:
            self.add_input(TRUTH, self.truth, -1, False)
        if self.second is not None:
            self.add_input(SECOND, self.second, -1, False)
        if self.kernel.by_column is not None:
            self.add_by_column(self.kernel.by_column)
        return 0

    cdef int add_by_column(self, cnp.ndarray values) except -1:
        cdef Job* job = self.job
        if job.axes == 0 or job.shape[job.axes - 1] != values.shape[0]:
            raise ValueError(
                f"pos_weight has {values.shape[0]} entries, one per column, "
                f"but the samples have shape {self.sample_shape()}"
            )
        attach(job, SECOND, values, 0, False)
        job.operands[<int>SECOND].strides[job.axes - 1] = values.strides[0]
        return 0

    cdef int add_rows(self) except -1:
        cdef Job* job = self.job
        cdef cnp.ndarray pred = self.pred
        cdef Py_ssize_t wanted = self.kernel.axis
        cdef int axis
        if not -pred.ndim <= wanted < pred.ndim:
            raise errors.no_class_axis(self.kernel.pred_names[0], shape_of(pred), wanted)
        self.class_axis = wanted + pred.ndim if wanted < 0 else wanted
        if pred.shape[self.class_axis] == 0:
            raise errors.no_classes(self.kernel.pred_names[0], shape_of(pred), wanted)
        self.full, self.narrow = pred, is_narrow(pred)
        self.kernel.prepare(job, pred.shape[self.class_axis], SINGLE if self.narrow else DOUBLE)
        job.axes = pred.ndim - 1
        for axis in range(job.axes):
            job.shape[axis] = pred.shape[axis + (axis >= self.class_axis)]
        self.add_input(PRED, pred, self.class_axis, True)
        if self.truth is not None:
            self.add_class_truth(self.truth)
        return 0

    cdef int add_class_truth(self, cnp.ndarray truth) except -1:
        cdef Job* job = self.job
        job.block.labelled = not same_shape(truth, self.pred)
        self.truth_class_axis = self.class_axis
        if not job.block.labelled:
            if job.block.ignore_index == job.block.ignore_index:
                raise ValueError(
                    "ignore_index needs class indices, but y_true has the prediction's shape, "
                    "so it holds distributions; give those rows a sample_weight of 0"
                )
        elif truth.ndim == 0 or (truth.ndim == job.axes and self.leads_samples(truth, -1, False)):
            self.truth_class_axis = -1
        elif self.is_sample_column(truth):
            self.truth_class_axis = -1
        elif not self.keeps_class_axis(truth, False):
            raise errors.bad_class_truth(shape_of(truth), shape_of(self.pred), self.sample_shape())
        return self.add_input(TRUTH, truth, self.truth_class_axis, not job.block.labelled)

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
            self.class_axis >= 0 and array.ndim == self.job.axes + 1
            and array.shape[self.class_axis] == 1
            and self.leads_samples(array, self.class_axis, ones_too)
        )

    cdef tuple sample_shape(self):
        shape = shape_of(self.full)
        if self.class_axis < 0:
            return shape
        return shape[:self.class_axis] + shape[self.class_axis + 1:]

    cdef int add_weight(self, object sample_weight) except -1:
        """After every other input, as their masks need a weight to set to 0."""
        cdef int axes = self.job.axes
        cdef cnp.ndarray weight
        self.weight_class_axis = -1
        if sample_weight is not None:
            weight = self.weight = as_array(sample_weight, "sample_weight")
            if weight.ndim <= axes and self.leads_samples(weight, -1, weight.ndim == axes):
                pass
            elif self.keeps_class_axis(weight, True):
                self.weight_class_axis = self.class_axis
            elif not self.is_sample_column(weight):
                raise errors.bad_weight_shape(shape_of(weight), self.sample_shape())
            self.add_input(WEIGHT, weight, self.weight_class_axis, False)
        elif self.mask is not None:
            attach(self.job, WEIGHT, UNIT_WEIGHT, -1, False)
        return 0

    cdef cnp.ndarray add_one_direction(self, Slot slot, object v, cnp.ndarray pred):
        cdef cnp.ndarray array = as_array(v, "v")
        if not cnp.PyArray_CheckExact(array):
            array = array.filled(0)
        cdef bint fits = pairs_with(array, pred) and (pred.ndim or not array.ndim)
        if self.class_axis >= 0:
            fits = same_shape(array, pred) or array.ndim == 0
            self.job.operands[<int>slot].class_stride = 0
        if not fits:
            raise errors.shapes_differ("v", shape_of(array), "the prediction", shape_of(pred))
        self.add_input(slot, array, self.class_axis if array.ndim else -1, self.class_axis >= 0)
        return array

    cdef int add_direction(self, object v) except -1:
        if self.kernel.paired:
            v, second_v = inputs.as_pair(v, "v")
            self.second_direction = self.add_one_direction(SECOND_DIRECTION, second_v, self.second)
        self.direction = self.add_one_direction(DIRECTION, v, self.pred)
        return 0

    cdef cnp.ndarray add_values(self, Slot slot):
        cdef cnp.dtype dtype = FLOAT32_TYPE if self.narrow else FLOAT64_TYPE
        cdef cnp.ndarray values
        if self.class_axis < 0:
            values = empty_like(self.full, dtype)
        else:
            values = cnp.PyArray_EMPTY(
                self.job.axes, <cnp.npy_intp*>self.job.shape, dtype.type_num, 0
            )
        attach(self.job, slot, values, -1, False)
        return values

    cdef int check_apart(self, cnp.ndarray out, object other, str name) except -1:
        if other is not None and overlaps(out, <cnp.ndarray>other):
            raise ValueError(f"out overlaps {name}; it may only be the prediction itself")
        return 0

    cdef cnp.ndarray add_one_derivative(self, Slot slot, cnp.ndarray pred, object out):
        cdef cnp.ndarray result = None
        if out is not None:
            result = checked_out(out, pred)
            self.check_apart(result, self.truth, "y_true")
            self.check_apart(result, self.weight, "sample_weight")
            self.check_apart(
                result, self.second if slot == GRAD else self.pred, "the other prediction"
            )
            if is_same_view(result, pred):
                self.job.in_place = True
            else:
                self.check_apart(result, pred, "part of the prediction")
        if pred.ndim < min(self.full.ndim, 1):  # A scalar's derivative is a sum: see `delivered`.
            result = empty_like(self.full, FLOAT64_TYPE)
            self.job.precision = max(self.job.precision, DOUBLE)
        elif result is None:
            result = empty_like(pred, result_type(pred))
        attach(self.job, slot, result, self.class_axis, self.class_axis >= 0)
        return result

    cdef object add_derivative(self, Slot slot, object out):
        if not self.kernel.paired:
            return self.add_one_derivative(slot, self.pred, out)
        first, second = (None, None) if out is None else inputs.as_pair(out, "out")
        results = (
            self.add_one_derivative(slot, self.pred, first),
            self.add_one_derivative(<Slot>(slot + 1), self.second, second),
        )
        if first is not None:
            self.check_apart(first, second, "its other half")
        return results

    cdef object delivered(self, object result, object out):
        if not self.kernel.paired:
            return in_shape_of(self.pred, result, out)
        first, second = (None, None) if out is None else out
        return in_shape_of(self.pred, result[0], first), in_shape_of(self.second, result[1], second)


cdef Call start_call(Kernel kernel, Job* job, object y_true, object y_pred, Reduction reduction):
    cdef Call call = Call.__new__(Call)
    call.kernel, call.job, call.reduction = kernel, job, reduction
    if kernel.takes_truth or y_true is not None:
        call.truth = as_array(y_true, "y_true")
    if kernel.paired:
        y_pred, second = y_pred
        call.second = as_array(second, kernel.pred_names[1])
    call.pred = as_array(y_pred, kernel.pred_names[0])
    if kernel.per_class:
        call.add_rows()
    else:
        call.add_elements()
    return call


cdef object in_shape_of(cnp.ndarray pred, cnp.ndarray result, object out):
    if pred.ndim:
        return result if out is None else out
    with np.errstate(all="ignore"):
        total = result.sum().astype(result_type(pred))
    if out is None:
        return total
    out[...] = total
    return out

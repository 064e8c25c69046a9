"""A kernel of one of the SIMD modules with its parameters, and the start of a job for it."""

cimport cython
cimport numpy as cnp
from libc.float cimport FLT_EPSILON
from libc.math cimport NAN

from fastloss._kernels.arrays.kinds cimport kind_of
from fastloss._kernels.arrays.planes cimport BFLOAT16, FLOAT16, Converters, Kind
from fastloss._kernels.arrays.scalars cimport Extended
from fastloss._kernels.block cimport DOUBLE, EXTENDED, PARAMETER, SINGLE, VALUE
from fastloss._kernels.driver.job cimport Operand, holding
from fastloss._kernels.driver.operands cimport describe, shape_of
from fastloss._kernels.simd.extended cimport extended

import numpy as np

from fastloss._core import runtime

cnp.import_array()

cdef long isa_generation = 0
cdef const Converters* converters = NULL


def _follow_isa():
    global isa_generation, converters
    converters = <const Converters*><size_t>runtime.kernels("arrays.convert").converters()
    isa_generation += 1


runtime.follow_isa(_follow_isa)


cdef Precision holding_all(object numbers, Precision precision) except *:
    cdef cnp.ndarray doubles
    cdef Py_ssize_t i
    if isinstance(numbers, float):
        return holding(<double>numbers, precision)
    if isinstance(numbers, (dict, list, tuple)):
        for part in numbers.values() if isinstance(numbers, dict) else numbers:
            precision = holding_all(part, precision)
    elif cnp.PyArray_Check(numbers) and cnp.PyArray_TYPE(numbers) == cnp.NPY_DOUBLE:
        doubles = cnp.PyArray_GETCONTIGUOUS(numbers)
        for i in range(cnp.PyArray_SIZE(doubles)):
            precision = holding((<const double*>doubles.data)[i], precision)
    return precision


cdef cnp.ndarray as_extended(cnp.ndarray doubles):
    cdef cnp.ndarray numbers = np.empty((len(doubles), sizeof(extended)), np.uint8)
    cdef Py_ssize_t i
    for i in range(len(doubles)):
        (<extended*>numbers.data)[i] = (<const double*>doubles.data)[i]
    return numbers


cdef class Formula:
    """The kernel `name` of `fastloss._kernels.<module>`, which is loaded on first use.

    That module's `entry(name, parameters)` gives the address of a `BlockKernel`, its rough
    nanoseconds per float32 element, the parameters as it reads them, and its scratch: in bytes,
    or for a class kernel in arrays of (classes + TILE) numbers for each row of a bundle.

    `arrays` are parameters that broadcast against the samples from the last axis. `separable` says
    that a class's term does not depend on the other classes, or on how many there are. `precision`
    is the narrowest float type to compute in, or `Extended`. `expected` says what each truth column
    must hold, for a DECLARED fault. `shortcut` names a module whose `shortcut()` gives a quicker
    kernel for class indices, which may decline a block.
    """

    def __init__(
        self, spec, str module, str name, parameters=None, *, dict arrays=None,
        class_weight=None, ignore_index=None, axis=None, bint separable=False, precision=None,
        tuple expected=(), str shortcut=None,
    ):
        self.spec, self.module, self.name, self.shortcut_module = spec, module, name, shortcut
        self.parameters, self.arrays, self.separable = parameters or {}, arrays or None, separable
        self.pred_names, self.expected = spec.predictions, expected
        self.truths, self.predictions = len(spec.truths), len(spec.predictions)
        self.takes_truth, self.is_two_pass = self.truths > 0, spec.coupling == "total"
        self.takes_probabilities = spec.truth_domain in ("probability", "class")
        self.takes_indices, self.of_residual = spec.truth_domain == "class", spec.of_residual
        self.is_softmax = spec.links == ("softmax",)
        self.has_exponential_tails = (
            module.startswith("losses.") and spec.links in (("softmax",), ("logit",))
            and (self.takes_probabilities or not self.takes_truth)
        )
        self.is_softmax_loss = self.takes_truth and self.is_softmax
        self.has_rivals, self.has_members = spec.row_holds == "rivals", spec.row_holds == "members"
        self.per_class, self.axis = spec.class_axis is not None, spec.class_axis or 0
        self.ignore_index = NAN
        if ignore_index is not None:  # In halves, as it may have more digits than a double.
            self.ignore_index = <extended><double>(ignore_index >> 32) * 4294967296.0
            self.ignore_index += <double>(ignore_index & 0xFFFFFFFF)
        self.narrowest = holding_all((parameters, class_weight), SINGLE)
        if precision is Extended:
            self.narrowest = EXTENDED
        elif precision is not None:
            self.narrowest = max(self.narrowest, <Precision>kind_of(np.empty(0, precision)))
        self.heaviest_class = 1 if class_weight is None else class_weight.max(initial=1)
        if class_weight is not None:
            self.class_weights = (
                cnp.PyArray_Cast(class_weight, cnp.NPY_FLOAT) if self.narrowest == SINGLE
                else class_weight,
                class_weight,
                as_extended(class_weight),
            )

    cdef int load(self) except -1:
        entry = runtime.kernels(self.module).entry(self.name, self.parameters)
        if self.shortcut_module is not None:
            self.shortcut = <BlockKernel><size_t>runtime.kernels(self.shortcut_module).shortcut()
        if self.isa_generation != isa_generation:  # Else another thread may be using `packed`.
            address, self.nanoseconds, self.packed, self.scratch = entry
            self.function, self.isa_generation = <BlockKernel><size_t>address, isa_generation
        return 0

    cdef int prepare(self, Job* job, Py_ssize_t classes, Precision precision) except -1:
        cdef int i
        with cython.critical_section(self):  # Without a GIL, first calls can come together.
            if self.isa_generation != isa_generation:
                self.load()
            job.kernel, job.parameters = self.function, <const char*>self.packed
            job.shortcut = self.shortcut
        job.nanoseconds, job.scratch = self.nanoseconds, self.scratch
        job.converters, job.precision = converters, max(precision, self.narrowest)
        if self.takes_truth and classes > 1 << 24:  # Class numbers are held in the lanes' type.
            job.precision = max(job.precision, DOUBLE)
        job.slots, job.separable, job.truth_slack, job.weight_scale = 0, self.separable, 0, 1
        job.in_place = job.has_old_outputs = False
        job.block.order, job.block.scale, job.block.stand_in = VALUE, 1, False
        job.block.classes, job.block.labelled = classes, False
        job.block.ignore_index, job.block.watches_underflow = self.ignore_index, False
        job.heaviest_class, job.is_softmax = self.heaviest_class, self.is_softmax
        job.has_exponential_tails = self.has_exponential_tails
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

    cdef object attach_arrays(self, Job* job):
        cdef bytearray others = bytearray((len(self.arrays) - 1) * sizeof(Operand))
        cdef Operand* spare = <Operand*><char*>others
        cdef Operand* last = NULL
        cdef cnp.ndarray array
        cdef int axis, first
        job.slots |= 1U << PARAMETER
        for name, array in self.arrays.items():
            first = job.axes - array.ndim
            for axis in range(array.ndim):
                if first < 0 or array.shape[axis] not in (1, job.shape[first + axis]):
                    samples = tuple([job.shape[axis] for axis in range(job.axes)])
                    raise ValueError(
                        f"{name} has shape {shape_of(array)}, which does not broadcast against "
                        f"the samples, of shape {samples}, from the last axis; data that varies "
                        "by row belongs in the truth or the weights"
                    )
            if last:
                last.next, last, spare = spare, spare, spare + 1
            else:
                last = &job.operands[<int>PARAMETER]
            describe(job, last, array, -1, first)
        return others

    cdef double truth_slack(self, cnp.ndarray truth) except -1:
        """A few roundings. Float64 gets those of float32, as it often comes from that."""
        if not self.takes_probabilities or cnp.PyArray_ISINTEGER(truth):
            return 0
        cdef Kind kind = kind_of(truth)
        return 2.0 ** -9 if kind == FLOAT16 else 2.0 ** -6 if kind == BFLOAT16 else 4 * FLT_EPSILON

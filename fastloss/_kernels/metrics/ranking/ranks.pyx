# fastloss: per instruction set
"""ROC and precision-recall curves, from scores sorted by class, and the areas under curves."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int64_t, uint32_t
from libc.string cimport memcpy

from fastloss._kernels.arrays.vectors cimport CHUNK, TASK, empty, pieces, run_tasks
from fastloss._kernels.loops.sums cimport Sum, accumulate as add_to_sum, empty_sum
from fastloss._kernels.metrics.columns cimport Columns, columns_of, read_column
from fastloss._kernels.metrics.ranking.areas cimport (
    Areas, Place, Running, Side, accumulate, accumulate_exactly, add_areas, finish, locate,
    merge_areas, score_of, weight_before,
)
from fastloss._kernels.metrics.ranking.sides cimport sort_by_class
from fastloss._kernels.metrics.registers cimport filled, load_or, sum_or_infinity
from fastloss._kernels.simd cimport *

cnp.import_array()

cdef enum:
    POSITIVES_PER_TASK = 8192

cdef struct Walk:
    Side negatives
    Side positives
    Running running
    Areas* areas


cdef void walk_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Walk job = (<Walk*>context)[0]
    cdef Place[CHUNK] places
    cdef Place last = Place(0, 0, 0)
    cdef Areas areas = Areas(0, 0, 0, 0)
    cdef const double* weights = job.positives.weights
    cdef Py_ssize_t start, n, stop = min((task + 1) * POSITIVES_PER_TASK, job.positives.n)
    for start from task * POSITIVES_PER_TASK <= start < stop by CHUNK:
        n = min(<Py_ssize_t>CHUNK, stop - start)
        locate(job.negatives, job.positives, start, n, &last, places)
        add_areas(places, weights + start if weights else NULL, n, job.running, &areas)
    job.areas[task] = areas


cdef struct Curve:
    double* thresholds
    double* false_positives
    double* true_positives
    Py_ssize_t n


cdef inline Py_ssize_t trace(
    Side negatives, Side positives, Running running, Curve curve
) noexcept nogil:
    """Write a point for each distinct score, from index 1 on, and return the last index."""
    cdef Py_ssize_t i = 0, j = 0, at = 0, _
    cdef int64_t key, previous = INT64_MAX
    cdef int64_t negative = negatives.keys[0], positive = positives.keys[0], take_positive
    for _ in range(negatives.n + positives.n):
        # A mask, not a branch; and both successors are loaded without waiting for it.
        take_positive = -<int64_t>(positive < negative)
        key = min(positive, negative)
        negative = (negative & take_positive) | (negatives.keys[i + 1] & ~take_positive)
        positive = (positive & ~take_positive) | (positives.keys[j + 1] & take_positive)
        i += 1 + take_positive
        j -= take_positive
        at += key != previous
        previous = key
        memcpy(curve.thresholds + at, &key, 8)
        curve.false_positives[at] = weight_before(running.negatives, i)
        curve.true_positives[at] = weight_before(running.positives, j)
    for i in range(1, at + 1):
        memcpy(&key, curve.thresholds + i, 8)
        curve.thresholds[i] = score_of(key)
    return at


cdef inline void move_point(Curve curve, Py_ssize_t source, Py_ssize_t target) noexcept nogil:
    curve.thresholds[target] = curve.thresholds[source]
    curve.false_positives[target] = curve.false_positives[source]
    curve.true_positives[target] = curve.true_positives[source]


cdef inline Py_ssize_t drop_intermediate(Curve curve, Curve guide, bint for_roc) noexcept nogil:
    """Drop points between equal steps (ROC) or in a run of one recall; return the last index.

    The steps are those of `guide`, which has the same thresholds, and may be `curve`.
    """
    cdef const double* fp = guide.false_positives
    cdef const double* tp = guide.true_positives
    cdef double fp_step = fp[2] - fp[1], tp_step = tp[2] - tp[1], fp_next, tp_next
    cdef Py_ssize_t i, kept = 2
    cdef bint keep
    for i in range(2, curve.n):
        fp_next, tp_next = fp[i + 1] - fp[i], tp[i + 1] - tp[i]
        if for_roc:
            keep = (fp_next != fp_step) | (tp_next != tp_step)
        else:
            keep = (tp_next != 0) | (tp_step != 0)
        move_point(curve, i, kept)
        kept += keep
        fp_step, tp_step = fp_next, tp_next
    move_point(curve, curve.n, kept)
    return kept


@cython.final
cdef class Ranking:
    """The samples of two classes in order of score. Immutable, so threads may share it."""

    cdef Side negatives, positives
    cdef Running running
    cdef object memory
    cdef Py_ssize_t n
    cdef readonly double negative_weight, positive_weight

    def has_falling_rate(self):
        """Whether a negative sample weighs less than 0, which makes the ROC curve turn back."""
        cdef Py_ssize_t i
        cdef bint falls = False
        for i in range(self.negatives.n if self.negatives.weights else 0):
            falls |= self.negatives.weights[i] < 0
        return falls

    def areas(self, double max_fpr=1, Ranking rival=None):
        """The mean height of the ROC curve up to `max_fpr` and the average precision, each NaN
        where undefined, and the weight of the positives and of the negatives.

        A `rival`'s positives stand in for the negatives.
        """
        cdef Py_ssize_t task, tasks = pieces(self.positives.n, POSITIVES_PER_TASK)
        cdef cnp.ndarray parts = empty(4 * tasks, cnp.NPY_DOUBLE)
        cdef Walk job = Walk(self.negatives, self.positives, self.running, <Areas*>parts.data)
        cdef Areas total = Areas(0, 0, 0, 0)
        cdef double[2] results
        cdef double negative_weight = self.negative_weight
        if rival is not None:
            job.negatives, job.running.negatives = rival.positives, rival.running.positives
            negative_weight = rival.positive_weight
        job.running.limit = max_fpr * negative_weight
        run_tasks(walk_task, &job, tasks)
        for task in range(tasks):
            merge_areas(&total, job.areas[task])
        finish(total, results)
        return results[0], results[1], self.positive_weight, negative_weight

    def counts(self):
        """Rows of falling thresholds, from infinity, and of the false and the true positives."""
        cdef Curve curve
        cdef cnp.ndarray scratch = self.traced(&curve, True)
        cdef Py_ssize_t room = curve.false_positives - curve.thresholds
        return scratch[:3 * room].reshape(3, room)[:, :curve.n + 1]

    cdef cnp.ndarray traced(self, Curve* curve, bint exactly):
        """Returns the owner of the curve's memory."""
        cdef Py_ssize_t room = self.negatives.n + self.positives.n + 1
        cdef bint sums_again = self.running.negatives != NULL and not exactly
        cdef cnp.ndarray scratch = empty((3 + sums_again) * room + 1, cnp.NPY_DOUBLE)
        cdef double* data = <double*>scratch.data
        curve[0] = Curve(data, data + room, data + 2 * room, 0)
        curve.thresholds[0], curve.false_positives[0], curve.true_positives[0] = INFINITY, 0, 0
        cdef Running running = self.running
        with nogil:
            if sums_again:
                running.negatives = data = data + 3 * room
                accumulate(self.negatives.weights, self.negatives.n, data)
                running.positives = data = data + self.negatives.n + 1
                accumulate(self.positives.weights, self.positives.n, data)
            curve.n = trace(self.negatives, self.positives, running, curve[0])
        return scratch

    def curve(self, bint for_roc, bint drop):
        """False positive rate, recall and falling thresholds; or precision, recall and rising ones.

        A rate whose class has no weight is left as NaN.
        """
        cdef Curve curve
        _memory = self.traced(&curve, True)
        cdef Curve guide = curve
        if drop and curve.n > 2:
            if self.running.negatives:  # Plain sums round as scikit-learn's: the same points go.
                _more_memory = self.traced(&guide, False)
            with nogil:
                curve.n = drop_intermediate(curve, guide, for_roc)
        cdef Py_ssize_t i, last = curve.n
        cdef double negative = curve.false_positives[last], positive = curve.true_positives[last]
        cdef cnp.ndarray first = empty(last + 1, cnp.NPY_DOUBLE)
        cdef cnp.ndarray recall = empty(last + 1, cnp.NPY_DOUBLE)
        cdef cnp.ndarray thresholds = empty(last + for_roc, cnp.NPY_DOUBLE)
        cdef double* x = <double*>first.data
        cdef double* y = <double*>recall.data
        cdef double* t = <double*>thresholds.data
        cdef double found, predicted
        if for_roc:
            for i in range(last + 1):
                x[i] = curve.false_positives[i] / negative
                y[i] = curve.true_positives[i] / positive
            memcpy(t, curve.thresholds, 8 * (last + 1))
        else:
            for i in range(last):
                found = curve.true_positives[last - i]
                predicted = found + curve.false_positives[last - i]
                x[i] = found / (predicted if predicted != 0 else INFINITY)
                y[i] = found / positive
            for i in range(last):
                t[i] = curve.thresholds[last - i]
            x[last], y[last] = 1, 0
        return first, recall, thresholds


def rank(cnp.ndarray codes, uint32_t positive, cnp.ndarray scores not None, cnp.ndarray weights):
    """The `Ranking` of class `positive` against the rest, or None if a score is not finite.

    Without `codes`, every sample is positive.
    """
    cdef Ranking self = Ranking.__new__(Ranking)
    cdef cnp.ndarray sums
    cdef double* running
    self.memory = sort_by_class(codes, positive, scores, weights, &self.negatives, &self.positives)
    if self.memory is None:
        return None
    self.n = scores.shape[0]
    self.negative_weight, self.positive_weight = self.negatives.n, self.positives.n
    if weights is not None:
        sums = empty(self.n + 2, cnp.NPY_DOUBLE)
        self.memory = self.memory, sums
        running = self.running.negatives = <double*>sums.data
        self.negative_weight = accumulate_exactly(self.negatives.weights, self.negatives.n, running)
        running = self.running.positives = running + self.negatives.n + 1
        self.positive_weight = accumulate_exactly(self.positives.weights, self.positives.n, running)
    return self


cdef struct Trapezoids:
    Columns x
    Columns y
    Py_ssize_t n
    double* results  # For each task: twice the area, whether x rises, and whether it falls.


cdef void trapezoid_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef const Trapezoids* job = <Trapezoids*>context
    cdef double[CHUNK + 1] x_buffer, y_buffer
    cdef const double* x
    cdef const double* y
    cdef f64 zero = filled(0), heights, step, rises = zero, falls = zero
    cdef Sum[f64] area
    cdef extended total = 0
    cdef Py_ssize_t start, at, n, stop = min((task + 1) * TASK, job.n)
    for start from task * TASK <= start < stop by CHUNK:
        n, at, area = min(<Py_ssize_t>CHUNK, stop - start), 0, empty_sum(zero)
        x = read_column(&job.x, 0, start, n + 1, x_buffer)
        y = read_column(&job.y, 0, start, n + 1, y_buffer)
        while at < n:
            step = load_or(zero, x + 1, at, n) - load_or(zero, x, at, n)
            heights = load_or(zero, y + 1, at, n) + load_or(zero, y, at, n)
            add_to_sum(step * heights, &area)
            rises, falls = where(step > 0.0, 1.0, rises), where(step < 0.0, 1.0, falls)
            at += width(zero)
        total += sum_or_infinity(&area)
    job.results[3 * task] = total
    job.results[3 * task + 1], job.results[3 * task + 2] = widened_sum(rises), widened_sum(falls)


def trapezoid_area(cnp.ndarray x not None, cnp.ndarray y not None):
    """The area from the lowest x to the highest, or None if x both rises and falls."""
    cdef Trapezoids job = Trapezoids(columns_of(x), columns_of(y), 0, NULL)
    job.n = max(min(x.shape[0], y.shape[0]) - 1, 0)
    cdef Py_ssize_t tasks = pieces(job.n, TASK), task
    cdef cnp.ndarray results = empty(3 * tasks, cnp.NPY_DOUBLE)
    cdef extended area = 0
    cdef bint rises = False, falls = False
    job.results = <double*>results.data
    run_tasks(trapezoid_task, &job, tasks)
    for task in range(tasks):
        area += job.results[3 * task]
        rises |= job.results[3 * task + 1] > 0
        falls |= job.results[3 * task + 2] > 0
    return None if rises and falls else <double>(area * (-0.5 if falls else 0.5))

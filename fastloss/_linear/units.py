"""A fit's start and units, from a few rows. None of them decides the answer, only the way there."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastloss._kernels.linear import gram
from fastloss._linear.matrix import Csr, Vector
from fastloss._linear.samples import Data, Samples, unit_scale
from fastloss._linear.terms import Terms

_FEW_ROWS, _MANY_ROWS = 256, 1 << 18


class Units(NamedTuple):
    # One for each output.
    start: Vector  # About the best constant.
    score: Vector  # A large change in a score: the truth's spread, or 1.
    curvature: Vector  # The mean slope, over that.
    linked: Any  # Whether the score is a logarithm or a logit, and so could run off for ever.

    value: float  # A large change in the objective.
    light_share: float  # A typical row's weight over the mean weight, if that is tiny; or 1.
    quadratic: bool
    ignores_shift: bool  # Of all classes' scores together.
    # If the loss is curved only within this many `score`s of the truth, as Huber's may be; or 1.
    curved_range: float


def _median(table: Vector) -> Vector:
    """One of the entries of each column, so that a constant column has no spread at all."""
    return np.partition(table, len(table) // 2, axis=0)[len(table) // 2]


def centre_of(few: Samples) -> Vector | None:
    """A typical row of X. If X is sparse, only of the columns that lie far from 0."""
    if isinstance(few.matrix, Csr):
        if not few.count:
            return None
        mean, square = gram.moments(few.matrix, few.rows, None, np.ones((few.count, 1))) / few.count
        far = (mean**2 > 0.99 * square)[:-1, 0]
        first = few.take(slice(0, 1))
        row = gram.moments(first.matrix, first.rows, None, np.ones((1, 1)))[0, :-1, 0]
        return np.where(far, row, 0) if far.any() else None
    every = slice(None, None, few.count // 31 + 1)
    rows = few.matrix[every if few.rows is None else few.rows[every]]
    return _median(rows.astype(np.float64)).copy() if len(rows) else None


def _spread(residuals: Vector) -> Vector:
    sizes = abs(residuals - _median(residuals))
    typical = _median(sizes)
    return typical if typical.all() else np.where(typical > 0, typical, sizes.mean(axis=0))


def measure(data: Data) -> tuple[Units, Samples]:
    """Also returns the rows that it looked at."""
    few = data.sample(_FEW_ROWS)
    units, telling = _measure(few, data)
    if not telling and few.count < data.count:  # As with rare positives.
        units, _ = _measure(data.sample(_MANY_ROWS), data)
    return units, few


def _with_truth_first(scores: Vector, terms: Terms, linked: Any) -> Vector | None:
    """`scores` with the truth for each prediction of it. None unless that is what they predict.

    A defined loss need not say so, but it is then lower there.
    """
    spec = terms.loss.spec
    if linked[0] or spec.per_class or spec.truth_domain in ("sign", "probability"):
        return None
    truth = terms.targets.truth.reshape(len(scores), -1)
    truth = truth[:, :1] if len(spec.truths) > 1 else truth
    result = scores.copy()
    counted = np.isfinite(truth) & (terms.weight_table() > 0)
    np.copyto(result[:, :1] if terms.coupled else result, truth, where=counted)
    if spec.predicts == "target" or len(spec.truths) > 1:
        return result
    is_lower = terms.first_order(result)[0].sum() <= terms.first_order(scores)[0].sum()
    return result if is_lower else None


def _measure(few: Samples, data: Data) -> tuple[Units, bool]:
    targets, outputs = few.targets, few.outputs
    loss: Any = targets.loss
    spec, light_share = loss.spec, 1.0
    if targets.weight is not None:
        typical = _median(targets.weight[targets.weight > 0])
        share = float(typical / data.mass * data.count)
        if share < 0.01:  # Whether or not the heavy rows are among these, measure the light.
            light_share, targets = share, targets._replace(weight=targets.weight > 0)
    terms = Terms(targets, unit_scale(targets.mass()))

    classes = {"n_classes": outputs} if spec.per_class else {}
    start = np.empty(outputs)
    start[:] = loss.best_constant(targets.truth, sample_weight=targets.weight, **classes)
    if not (telling := bool(np.isfinite(start).all())):
        far = math.log(2 * data.count)
        start = np.nan_to_num(start, posinf=far, neginf=-far)

    linked = np.array([link != "identity" for link in spec.links]).repeat(
        outputs // len(spec.links)
    )
    score, scores = np.ones(outputs), np.tile(start, (few.count, 1))
    if (truth := _with_truth_first(scores, terms, linked)) is not None:
        residuals = truth if few.offset is None else truth - few.offset
        residuals = residuals[:, :1] if terms.coupled else residuals
        spread = _spread(residuals)
        telling &= bool(spread.all())
        spread = np.where(spread > 0, spread, abs(residuals[0]) + (residuals[0] == 0))
        score = np.where(linked, 1.0, spread)
        if (
            outputs > 1
            and targets.truth.shape == scores.shape
            and not spec.predicts_several
            and not terms.coupled
        ):
            scores[:] = start = _median(truth).copy()  # Several targets may have several units.
    if few.offset is not None:
        start -= _median(few.offset)
        np.add(start, few.offset, out=scores)

    slope = abs(terms.first_order(scores)[1]).sum(axis=0)
    if not (slope > 0).all() or not np.isfinite(slope).all():
        slope = np.nan_to_num(abs(terms.first_order(scores - score)[1]).sum(axis=0), posinf=0)
        slope[slope == 0] = slope.max() or 1.0
    value = float((slope * score).mean())

    quadratic, curved_range = False, 1.0
    if truth is not None and spec.smooth and not terms.coupled:
        peak = terms.diagonal(truth)
        if quadratic := bool(peak.any()):
            curved_range = min(1.0, float((slope / score / peak.sum(axis=0)).min()))
        for shift in (-1e9, 1e9):
            quadratic = quadratic and bool((terms.diagonal(truth + shift * score) == peak).all())
    if spec.likelihood != "no" and not quadratic:
        value = min(value, 1.0)
    ignores_shift = False
    if spec.per_class and spec.predicts != "probability":
        drift = terms.first_order(scores + 3)[1].sum(axis=1)
        ignores_shift = bool(abs(drift).sum() <= 1e-13 * slope.sum())
    by_output = start, score, slope / score, linked
    return Units(*by_output, value, light_share, quadratic, ignores_shift, curved_range), telling

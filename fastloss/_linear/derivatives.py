"""What a fit needs beyond the fused pass, as sums over some rows that add up across chunks.

Each goes through the scores, a block of rows at a time. A `width` smooths the loss's kinks.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._kernels.linear import fused, gram
from fastloss._linear.matrix import Vector
from fastloss._linear.samples import Samples
from fastloss._linear.smoothing import smoothed
from fastloss._linear.terms import Terms, couples_outputs, curvature_pairs, output_pairs
from fastloss._losses.blocks import pieces

_BLOCK_NUMBERS = 1 << 17


def _blocks(samples: Samples, per_row: int, least_rows: int = 1) -> Iterator[Samples]:
    rows = max(_BLOCK_NUMBERS // per_row, least_rows)
    if samples.count <= rows:
        yield samples
    else:
        yield from map(samples.take, pieces(samples.count, rows))


def _curvature(block: Samples, w: Vector | None, width: Vector | None, scale: float) -> Vector:
    """As `Terms.curvature`. If it is the same everywhere, `w` may be None."""
    if w is None:
        return Terms(block.targets, scale).curvature(np.zeros((block.count, block.outputs)))
    if width is None:
        return Terms(block.targets, scale).curvature(block.scores(w))
    if couples_outputs(block.loss.spec):
        return smoothed(Terms(block.targets, scale), block.scores(w), width).curvature
    table = np.empty((block.count, block.outputs))
    block.smoothed_totals(w, width, scale, table)
    return table


def _products(
    samples: Samples, pairs: NDArray[np.intp], centre: Any, weigh: Callable[[Samples], Vector]
) -> Vector:
    outputs = int(pairs[-1, 1]) + 1
    result = np.zeros((samples.features + 1, outputs) * 2)
    # A block has rows enough to be worth adding its sums to the result.
    for block in _blocks(samples, len(pairs), 32 * samples.features):
        gram.add_products(block.matrix, block.rows, centre, weigh(block), pairs, result)
    return result.reshape(len(result) * outputs, -1)


def totals(samples: Samples, w: Vector, width: Vector | None, scale: float) -> tuple[Any, ...]:
    """The loss, its gradient, and the most that smoothing can have added to its minimum."""
    if width is None:
        sums = samples.totals(w, scale=scale)
        return sums.loss, sums.derivative, 0.0
    if not couples_outputs(samples.loss.spec):
        value, excess, gradient = samples.smoothed_totals(w, width, scale)
        return value, gradient, excess
    value, gradient, excess = 0.0, np.zeros(len(w)), 0.0
    for block in _blocks(samples, 4 * samples.outputs, 8 * samples.features):
        own = smoothed(Terms(block.targets, scale), block.scores(w), width)
        value, excess = value + own.value, excess + own.excess
        gradient += fused.pull_back(block.matrix, block.rows, own.slopes)[: len(w)]
    return value, gradient, excess


def hessian(
    samples: Samples, w: Vector | None, width: Vector | None, scale: float, centre: Any
) -> Vector:
    """For `X - centre` with an intercept, whether or not `w` has one."""

    def weigh(block: Samples) -> Vector:
        return _curvature(block, w, width, scale)

    return _products(samples, curvature_pairs(samples.targets), centre, weigh)


def product(samples: Samples, w: Vector, width: Vector | None, scale: float, v: Vector) -> Vector:
    """The Hessian times `v`."""
    if width is None:
        return samples.totals(w, v, scale=scale).derivative
    result, (first, second) = np.zeros(len(w)), curvature_pairs(samples.targets).T
    for block in _blocks(samples, len(first)):
        curvature = _curvature(block, w, width, scale)
        change = block.scores(v, offset=False)
        slopes = np.zeros_like(change)
        for k, m, column in zip(first, second, curvature.T, strict=True):
            slopes[:, k] += column * change[:, m]
            if k != m:
                slopes[:, m] += column * change[:, k]
        result += fused.pull_back(block.matrix, block.rows, slopes)[: len(w)]
    return result


def diagonal(block: Samples, w: Vector, width: Vector | None, scale: float) -> Vector:
    """The size of each row's curvature in each output. Unlike the others, it is not a sum."""
    if width is None:
        return abs(Terms(block.targets, scale).diagonal(block.scores(w)))
    first, second = curvature_pairs(block.targets).T
    return abs(_curvature(block, w, width, scale)[:, first == second])


def moments(samples: Samples, w: Vector, width: Vector | None, scale: float, centre: Any) -> Vector:
    """`gram.moments`, weighted by the size of each output's own curvature."""
    return functools.reduce(
        np.add,
        (
            gram.moments(block.matrix, block.rows, centre, diagonal(block, w, width, scale))
            for block in _blocks(samples, samples.outputs, samples.features)
        ),
    )


def shared_hessian(
    samples: Samples, w: Vector, width: Vector | None, scale: float, centre: Any
) -> Vector:
    """That of one output which has the mean curvature of them all."""

    def weigh(block: Samples) -> Vector:
        return diagonal(block, w, width, scale).mean(axis=1, keepdims=True)

    return _products(samples, output_pairs(1, False), centre, weigh)


def _row_weights(block: Samples, scale: float) -> Vector:
    weight = Terms(block.targets, scale).weight_table()
    return weight.mean(axis=1, keepdims=True) * block.targets.counted()[:, None]


def design_products(samples: Samples, scale: float, centre: Any) -> Vector:
    """The Hessian of one output whose loss has curvature 1 everywhere."""
    weigh = functools.partial(_row_weights, scale=scale)
    return _products(samples, output_pairs(1, False), centre, weigh)


def design_product(samples: Samples, scale: float, v: Vector, curvature: Vector) -> Vector:
    """The Hessian of a loss that has this `curvature` everywhere, times `v`."""
    result = np.zeros(len(v))
    for block in _blocks(samples, samples.outputs):
        weight = _row_weights(block, scale)
        slopes = np.where(weight > 0, block.scores(v, offset=False) * curvature * weight, 0)
        result += fused.pull_back(block.matrix, block.rows, slopes)[: len(v)]
    return result


def gradient_products(samples: Samples, w: Vector, scale: float, centre: Any) -> Vector:
    """`sum(weight*g*g')` over the rows' own gradients `g`, laid out as `hessian` is."""
    pairs = output_pairs(samples.outputs, True)

    def weigh(block: Samples) -> Vector:
        terms = Terms(block.targets, scale)
        slopes, root = terms.first_order(block.scores(w))[1], np.sqrt(terms.weight_table())
        np.divide(slopes, root, out=slopes, where=root > 0)
        return slopes[:, pairs[:, 0]] * slopes[:, pairs[:, 1]]

    return _products(samples, pairs, centre, weigh)


def rows_moved(samples: Samples, step: Vector, limits: Vector) -> int:
    """How many rows this change of the parameters moves by more than an output's limit."""
    count = 0
    for block in _blocks(samples, samples.outputs):
        moved = abs(block.scores(step, offset=False)) > limits
        if moved.any():
            count += int(np.count_nonzero(moved.any(axis=1) & block.targets.counted()))
    return count


def row_products(samples: Samples, centre: Any, factors: Vector) -> Vector:
    """`(X - centre) diag(factors) (X - centre)'` of a dense X. It has a row for each of X's."""
    X: Any = samples.matrix
    result = np.zeros((samples.count + 1, 1) * 2)
    for piece in pieces(samples.features, max(2 * samples.count, _BLOCK_NUMBERS // samples.count)):
        block = X[:, piece] if samples.rows is None else X[samples.rows, piece]
        block = block if centre is None else block - centre[piece]
        gram.add_products(block.T, None, None, factors[piece, None], output_pairs(1, False), result)
    return result[:-1, 0, :-1, 0].copy()

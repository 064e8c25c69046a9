"""Losses of the order of scores within groups, such as the results of a query."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss._core import errors
from fastloss._core.groups import Groups, Indices
from fastloss._core.runtime import kernels
from fastloss._core.spec import Spec
from fastloss._kernels.coupled import arrange
from fastloss._losses import parameters
from fastloss._losses.base import Array, Reduction
from fastloss._losses.coupled.base import Request
from fastloss._losses.coupled.rows import BoundRows, RowsLoss, Vector
from fastloss._losses.families.softmax import SoftmaxCrossEntropy

_SPEC = Spec(truth_domain="non_negative", coupling="groups", ignores_shift=True)
_PAIRS_SPEC = _SPEC._replace(truth_domain="real")
_NDCG_SPEC = _SPEC._replace(smooth=False, convex=False)  # A pair's weight jumps with the ranks.

_CROSS_ENTROPY = SoftmaxCrossEntropy()
_PADDING_PER_CALL = 3000  # Entries that take as long as one more call.


def listwise_softmax(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """`-sum(y*log_softmax(z))` over each group, for relevances `y`, 0 or more, and scores `z`.

    `groups` has a label for each row. Without it, a vector is one group, and a matrix has a group
    on each line. A row's weight is that of its group, or 0 to leave the row out. The mean is over
    groups, and `reduction="none"` gives their values in the order of their sorted labels.

    >>> fastloss.listwise_softmax([1, 0, 2], [0.0, 0.0, 5.0], groups=list("aab"), reduction="none")
    array([0.69314718, 0.        ])
    """
    return ListwiseSoftmax()._as_function(
        y_true, y_pred, sample_weight, groups, reduction, return_grad, out
    )


class ListwiseSoftmax(RowsLoss):
    """`listwise_softmax` as an object."""

    def __init__(self) -> None:
        pass

    @property
    def spec(self) -> Spec:
        return _SPEC

    def _bound(self, y_true: Any, sample_weight: Any, groups: Any, keep: bool) -> "BoundLists":
        return BoundLists(self, y_true, sample_weight, groups, keep=keep)


def pairwise_logistic(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    ndcg: bool = False,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """The sum of `log1p(exp(z[j] - z[i]))` over each group's pairs with `y[i] > y[j]`.

    With `ndcg`, a pair's term is multiplied by the change in NDCG if the two swapped ranks, as in
    LambdaRank: gains are `2^y - 1`, and equal scores rank in the order of their rows. Groups,
    weights and reductions are as for `listwise_softmax`.

    >>> value, grad = fastloss.pairwise_logistic([2, 1, 1], [0.0, 0.0, 0.0], return_grad=True)
    >>> print(f"{value:.6f}", grad)
    1.386294 [-1.   0.5  0.5]
    """
    return PairwiseLogistic(ndcg=ndcg)._as_function(
        y_true, y_pred, sample_weight, groups, reduction, return_grad, out
    )


class PairwiseLogistic(RowsLoss):
    """`pairwise_logistic` as an object."""

    ndcg: bool

    def __init__(self, *, ndcg: bool = False) -> None:
        vars(self)["ndcg"] = parameters.flag("ndcg", ndcg)

    @property
    def spec(self) -> Spec:
        return _NDCG_SPEC if self.ndcg else _PAIRS_SPEC

    def _bound(self, y_true: Any, sample_weight: Any, groups: Any, keep: bool) -> "BoundPairs":
        return BoundPairs(self, y_true, sample_weight, groups, keep=keep)


class BoundRanking(BoundRows):
    """A sample is a group. Those that are `_left` have a row that counts; None stands for all."""

    def _shape_of_rows(self) -> errors.Shape:
        if self.y_true.ndim not in (1, 2):
            raise ValueError(
                "y_true must be a vector, or a matrix with a group on each line, but has shape "
                f"{self.y_true.shape}"
            )
        return self.y_true.shape

    def _arrange_groups(self, labels: NDArray[Any], largest: float, groups: Groups) -> None:
        raise NotImplementedError

    def _evaluate_groups(self, request: Request, factor: Any) -> Any:
        """The values of the groups that are left; under a reduction, perhaps only their sum."""
        raise NotImplementedError

    def _arrange(self) -> None:
        labels, groups, self._left = np.asarray(self.y_true).ravel(), self.groups, None
        if self.counted is not None:
            order, offsets, self._left = self._counted_rows()
            labels = np.where(self.counted, labels, 0)
            groups = Groups(groups.keys[self._left], order, offsets)
        smallest, largest = float(labels.min(initial=0)), float(labels.max(initial=0))
        if self.spec.truth_domain == "real" and not largest - smallest < math.inf:
            self._check(np.isfinite(labels), "finite relevances")
        elif self.spec.truth_domain != "real" and not (smallest >= 0 and largest < math.inf):
            self._check((labels >= 0) & (labels < math.inf), "finite relevances, 0 or more")
        self._group_weights, self.mass = None, float(len(groups))
        if self.weights is not None:
            self._group_weights = groups.shared_values(self.weights, "sample_weight")
            self.mass = float(self._group_weights.sum())
        self._arrange_groups(labels, largest, groups)

    def _evaluate(self, request: Request) -> Any:
        unit = 1.0 if request.reduction == "mean" else self.unit
        factor = request.factor(len(self.groups), self.mass) * unit
        if self._left is not None and not isinstance(factor, float):
            factor = factor[self._left]
        values = self._evaluate_groups(request, factor)
        if request.second is not None:
            return None
        if self._left is not None and request.reduction == "none":
            values, left = np.zeros(len(self.groups)), values
            values[self._left] = left
        return request.reduced(values if unit == 1 else values * unit, self.mass)

    def score_products(self, y_pred: Array, features: Vector) -> Vector:
        slopes, groups = self.value_and_grad(y_pred, reduction="sum")[1], self.groups
        sums = np.add.reduceat(groups.sort((features * slopes).T), groups.offsets[:-1])
        if self._group_weights is not None:  # A weight is a frequency, and the slopes have it.
            sums = sums if self._left is None else sums[self._left]
            sums /= np.sqrt(self._group_weights * self.unit)[:, None]
        return sums.T @ sums


class Lists(NamedTuple):
    """Groups of about one size, as the lines of a matrix that is padded to the longest."""

    groups: Any  # Their indices.
    entries: slice  # Their place among the entries of all the matrices.
    labels: Array
    weights: Any


class BoundLists(BoundRanking):
    """A group is a row of classes to the cross-entropy, for which a logit of -inf is left out."""

    _rows: Any  # Each entry's row, or None if the rows are one matrix as they stand.

    def _arrange_groups(self, labels: NDArray[Any], largest: float, groups: Groups) -> None:
        # The cross-entropy takes labels up to 1, so the weights get the rest.
        scale = math.ldexp(1, min(math.frexp(largest)[1], 1023)) if largest > 1 else 1.0
        narrow = labels.itemsize <= 4 and (labels.dtype.kind == "f" or largest < 2**24)
        narrow = narrow or (labels.dtype.kind in "iu" and largest < 2**24)
        labels = np.multiply(labels, 1 / scale, dtype=np.float32 if narrow else np.float64)
        self._rows = None
        count, sizes = len(groups), groups.sizes
        if groups.order is None and count and sizes.max() * count == self.length > count:
            bands: list[tuple[Any, int, int]] = [(slice(None), count, self.length // count)]
        else:
            bands = self._lay_out(groups)
            labels = arrange.take(labels, self._rows, 0)
        self._lists, self._count, start = [], count, 0
        for members, lines, width in bands:
            entries = slice(start, start := start + lines * width)
            weights = scale if self._group_weights is None else scale * self._group_weights[members]
            self._lists.append(
                Lists(members, entries, labels[entries].reshape(lines, width), weights)
            )

    def _lay_out(self, groups: Groups) -> list[tuple[Any, int, int]]:
        """Find each entry's row and each row's entry. Returns each matrix's groups and shape."""
        sizes = groups.sizes
        by_size = np.argsort(sizes, kind="stable")
        widths, counts = np.unique(sizes, return_counts=True)
        bands, firsts = [], np.empty(len(sizes), np.intp)
        end, lines, padding, width, used = len(sizes), 0, 0, 0, 0
        for size, count in [
            *zip(widths[::-1].tolist(), counts[::-1].tolist(), strict=True),
            (0, 0),
        ]:
            padding += (width - size) * count
            if lines and (padding > _PADDING_PER_CALL or not size):
                members = by_size[end - lines : end]
                bands.append((members, lines, width))
                firsts[members] = np.arange(used, used + lines * width, width)
                end, used, lines = end - lines, used + lines * width, 0
            if not lines:
                width, padding = max(size, 2), 0  # The cross-entropy refuses a single class.
            lines += count
        places = (firsts - groups.offsets[:-1]).repeat(sizes) + np.arange(groups.offsets[-1])
        order = np.arange(self.length) if groups.order is None else groups.order
        self._rows = np.full(used, self.length, np.uint32)
        self._places = np.full(self.length, used, np.uint32)
        self._rows.put(places, order)
        self._places.put(order, places)
        return bands

    def _evaluate_groups(self, request: Request, factor: Any) -> Any:
        scores, v, grad, second = request.pred, request.v, request.grad, request.second
        if self._rows is not None:
            scores = arrange.take(scores, self._rows, -math.inf)
            v = None if v is None else arrange.take(v, self._rows, 0)
            grad = None if grad is None else scores
            second = None if second is None else np.empty_like(scores)
        each, kernel = request.reduction == "none", _CROSS_ENTROPY._kernel
        values: Any = np.empty(self._count) if each else 0.0
        for members, entries, labels, weights in self._lists:
            z = scores[entries].reshape(shape := labels.shape)
            slopes = None if grad is None else grad[entries].reshape(shape)
            if second is not None:
                out = second[entries].reshape(shape)
                if v is None:
                    kernel.curvature(labels, z, weights * factor, "sum", (slopes, out))
                else:
                    kernel.product(
                        labels, z, v[entries].reshape(shape), weights * factor, "sum", out
                    )
                continue
            reduction = "none" if each else "sum"
            if grad is None:
                value = kernel.evaluate(labels, z, weights, reduction, False, None)
            else:
                upstream = factor if isinstance(factor, float) else factor[members]
                value, _ = kernel.evaluate(labels, z, weights, reduction, True, slopes, upstream)
            if each:
                values[members] = value
            else:
                values += value
        if self._rows is not None:
            for padded, out in (grad, request.grad), (second, request.second):
                if out is not None:
                    arrange.take(padded, self._places, 0, out)
        return values


class Pairs(NamedTuple):
    """See `arrange.pairs`."""

    length: int
    offsets: Indices
    weights: Vector | None
    discounts: Vector | None
    order: Indices
    lower: NDArray[np.uint32]
    gains: Vector | None
    places: NDArray[np.uint32] | None


class BoundPairs(BoundRanking):
    def _arrange_groups(self, labels: NDArray[Any], largest: float, groups: Groups) -> None:
        discounts = None
        if self.loss.ndcg:
            discounts = 1 / np.log2(np.arange(2.0, groups.sizes.max(initial=0) + 2))
        order = np.arange(self.length) if groups.order is None else groups.order
        arrays = arrange.pairs(labels.astype(np.float64), order, groups.offsets, discounts)
        self._pairs = Pairs(self.length, groups.offsets, self._group_weights, discounts, *arrays)

    def _evaluate_groups(self, request: Request, factor: Any) -> Any:
        return kernels("coupled.pairs").evaluate(
            self._pairs, request.pred, request.v, factor, request.grad, request.second
        )

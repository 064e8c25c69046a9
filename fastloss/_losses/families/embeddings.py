"""Losses of the distances between vectors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastloss._core.inputs import as_array, check_columns, column_names, float_type
from fastloss._core.spec import Spec
from fastloss._kernels.driver.call import Separate
from fastloss._kernels.driver.kernel import Kernel, kernel_for
from fastloss._losses import parameters
from fastloss._losses.base import Array, Loss, Reduction
from fastloss._losses.own_call import FirstOrderLoss, SeparableLoss, check_gradient_buffer
from fastloss._losses.similarities import Directions, pick_both_ways, pick_keys
from fastloss._losses.targets import lined_up
from fastloss._losses.weighing import Weighing

_MODULE = "losses.distances_kernels"


def _of_vectors(axis: int, *names: str) -> Spec:
    """With `names`, they are all predictions, and there is no truth."""
    spec = Spec(class_axis=axis, row_holds="coordinates", convex=False)
    if not names:
        return spec
    return spec._replace(truths=(), predictions=names, links=("identity",), own_call=True)


def cosine_distance(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    axis: int = -1,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """`1 - cos` of the angle between two vectors along `axis`, whatever their lengths.

    A zero vector has cosine 0 and gradient 0.

    >>> fastloss.cosine_distance([[3, 4], [3, 4]], [[4e-9, 3e-9], [0, 0]], reduction="none")
    array([0.04, 1.  ])
    """
    kernel = kernel_for(CosineDistance, axis)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class CosineDistance(Loss):
    """`cosine_distance` as an object."""

    axis: int

    def __init__(self, *, axis: int = -1) -> None:
        axis = parameters.integer("axis", axis)
        self._define(Kernel(_of_vectors(axis), _MODULE, "cosine_distance"), axis=axis)

    def best_constant(self, y_true: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Array:
        """The unit vector of least loss: the mean direction, or 0 if the directions cancel."""
        given = as_array(y_true, "y_true")
        weight = None if sample_weight is None else as_array(sample_weight, "sample_weight")
        y, weight, mass = lined_up(self._kernel, given, weight, given.shape)
        if not mass:
            raise ValueError("best_constant needs at least one sample that is not skipped")
        shares = np.full(y.shape[:-1], 1.0) if weight is None else (weight / mass).astype(float)
        total = shares[shares > 0] @ Directions.of(y[shares > 0], np.float64).vectors
        return Directions.of(total[None], np.float64).vectors[0]


def triplet(
    anchor: ArrayLike,
    positive: ArrayLike,
    negative: ArrayLike,
    *,
    margin: float = 1.0,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: tuple[Array, Array, Array] | None = None,
) -> Any:
    """`max(0, |anchor - positive| - |anchor - negative| + margin)`, of Euclidean distances.

    The three arrays have one shape, with the vectors along the last axis, and each gets a gradient.
    Nothing is added to a distance, and one of 0 has slope 0.

    >>> value, grads = fastloss.triplet([0, 0], [0, 0], [0.3, 0.4], return_grad=True)
    >>> value, grads[0]
    (np.float64(0.5), array([0.6, 0.8]))
    """
    kernel, arrays = kernel_for(Triplet, margin), Separate((anchor, positive, negative))
    return kernel.evaluate(None, arrays, sample_weight, reduction, return_grad, out)


class Triplet(SeparableLoss):
    """`triplet` as an object. It has no second derivatives."""

    margin: float

    def __init__(self, *, margin: float = 1.0) -> None:
        margin = parameters.non_negative("margin", margin)
        spec = _of_vectors(-1, "anchor", "positive", "negative")._replace(smooth=False)
        self._define(Kernel(spec, _MODULE, "triplet", {"margin": margin}), margin=margin)

    def __call__(
        self,
        anchor: ArrayLike,
        positive: ArrayLike,
        negative: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
    ) -> Any:
        """The loss."""
        arrays = Separate((anchor, positive, negative))
        return self._kernel.evaluate(None, arrays, sample_weight, reduction, False, None)

    def value_and_grad(
        self,
        anchor: ArrayLike,
        positive: ArrayLike,
        negative: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: tuple[Array, Array, Array] | None = None,
        upstream: ArrayLike | None = None,
    ) -> tuple[Any, tuple[Array, Array, Array]]:
        """The loss and its three gradients, which `upstream` multiplies."""
        arrays = Separate((anchor, positive, negative))
        return self._kernel.evaluate(None, arrays, sample_weight, reduction, True, out, upstream)

    def _totals(self, *arrays: Any, sample_weight: Any) -> Any:
        return self._kernel.totals(None, Separate(arrays), sample_weight)


def info_nce(
    queries: ArrayLike,
    keys: ArrayLike,
    *,
    temperature: float = 0.07,
    symmetric: bool = False,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: tuple[Array, Array] | None = None,
) -> Any:
    """The cross-entropy of picking key `i` for query `i`, from the logits `cos/temperature`.

    Both are tables of vectors, and each gets a gradient. Keys beyond the number of queries are
    further negatives. `symmetric` averages with picking query `i` for key `i`, as CLIP does. A zero
    vector has cosine 0 and gradient 0. A sample is a query with its key, so a weight of 0 or a mask
    also takes that key from the negatives. The logits exist only a block of rows at a time,
    except that a symmetric gradient keeps up to 128 MiB of them.

    >>> fastloss.info_nce([[1, 0], [0, 0]], [[2, 0], [0, 5]], temperature=1, reduction="none")
    array([0.31326169, 0.69314718])
    """
    if out is not None and not return_grad:
        raise ValueError("out takes the gradients, so it needs return_grad=True")
    loss = InfoNCE(temperature=temperature, symmetric=symmetric)
    return loss._evaluate(queries, keys, sample_weight, reduction, return_grad, out)


class InfoNCE(FirstOrderLoss):
    """`info_nce` as an object. It has no second derivatives."""

    temperature: float
    symmetric: bool

    def __init__(self, *, temperature: float = 0.07, symmetric: bool = False) -> None:
        vars(self).update(
            temperature=parameters.between("temperature", temperature, 1e-9, 1e9),
            symmetric=parameters.flag("symmetric", symmetric),
        )

    @property
    def spec(self) -> Spec:
        return _of_vectors(-1, "queries", "keys")

    def __call__(
        self,
        queries: ArrayLike,
        keys: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
    ) -> Any:
        """The loss."""
        return self._evaluate(queries, keys, sample_weight, reduction, False)

    def value_and_grad(
        self,
        queries: ArrayLike,
        keys: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        reduction: Reduction = "mean",
        out: tuple[Array, Array] | None = None,
        upstream: ArrayLike | None = None,
    ) -> tuple[Any, tuple[Array, Array]]:
        """The loss and its two gradients. `upstream` multiplies each sample's part in them."""
        return self._evaluate(queries, keys, sample_weight, reduction, True, out, upstream)

    @np.errstate(all="ignore")
    def _evaluate(
        self,
        queries: Any,
        keys: Any,
        sample_weight: Any,
        reduction: str,
        return_grad: bool,
        out: Any = None,
        upstream: Any = None,
    ) -> Any:
        tables = _read_tables(queries, keys)
        count = len(tables[0])
        skipped, further = None, np.ones(len(tables[1]) - count, bool)
        if is_masked := any(hasattr(table, "mask") for table in tables):
            hidden: Any = [np.ma.getmaskarray(table).any(axis=1) for table in tables]
            skipped, further = hidden[0] | hidden[1][:count], ~hidden[1][count:]
        weighing = Weighing(count, sample_weight, reduction, skipped)
        factors = weighing.factors(upstream) if return_grad else None
        if out is not None:
            _check_outs(out, tables, sample_weight)
        rows: Any = [slice(None)] * 2
        if weighing.kept is not None or is_masked:
            pairs = np.ones(count, bool) if weighing.kept is None else weighing.kept
            rows = [pairs, np.concatenate([pairs, further])]

        dtype = np.result_type(*map(float_type, tables))
        length = self.temperature**-0.5  # Of vectors whose products are the logits.
        sides = [
            Directions.of(np.asarray(t)[own], dtype, length)
            for t, own in zip(tables, rows, strict=True)
        ]
        values = np.zeros(count)
        values[rows[0]], slopes = (pick_both_ways if self.symmetric else pick_keys)(
            sides[0], sides[1], None if factors is None else factors[rows[0]]
        )
        value = weighing.reduce(values, dtype)
        if not return_grad:
            return value
        grads = []
        for table, own, side, slope, given in zip(
            tables, rows, sides, slopes, out or (None, None), strict=True
        ):
            grad = side.pull_back(slope)
            if given is not None or len(grad) < len(table):
                whole = np.empty(table.shape, float_type(table)) if given is None else given
                if len(grad) < len(table):
                    whole[...] = 0
                whole[own], grad = grad, whole
            grads.append(grad.astype(float_type(table), copy=False) if given is None else grad)
        return value, tuple(grads)


def _read_tables(queries: Any, keys: Any) -> tuple[Any, Any]:
    check_columns("keys", keys, column_names(queries), "queries")
    queries, keys = as_array(queries, "queries"), as_array(keys, "keys")
    if queries.ndim != 2 or not queries.shape[1]:
        raise ValueError(f"queries must have the shape (samples, features), got {queries.shape}")
    if keys.shape[1:] != queries.shape[1:] or len(keys) < len(queries):
        raise ValueError(
            f"queries has shape {queries.shape}, so keys must have {queries.shape[1]} columns and "
            f"at least {len(queries)} rows, but it has shape {keys.shape}"
        )
    return queries, keys


def _check_outs(out: Any, tables: tuple[Any, Any], weight: Any) -> None:
    if not (isinstance(out, tuple | list) and len(out) == 2):
        raise TypeError("out must be a tuple of arrays, for queries and keys")
    check_gradient_buffer(out[0], tables[0], "queries", keys=tables[1], sample_weight=weight)
    others = {"queries": tables[0], "sample_weight": weight, "another array of out": out[0]}
    check_gradient_buffer(out[1], tables[1], "keys", **others)

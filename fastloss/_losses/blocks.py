"""Many outputs: NumPy's BLAS on blocks of rows, so that only one block's scores ever exist."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastloss._losses import protocol
from fastloss._losses.protocol import Targets

Rows: TypeAlias = NDArray[np.intp]

_CACHED_BYTES = 2 << 20
_LARGEST_BYTES = 256 << 20
_EFFICIENT_ROWS = 512  # With fewer, BLAS spends its time on repacking the coefficients.


class Layer(NamedTuple):
    """Coefficients of shape (outputs, features), and an intercept for each output."""

    coef: NDArray[Any]
    intercept: NDArray[Any] | None

    def scores(self, block: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
        np.matmul(block, self.coef.T, out=out)
        if self.intercept is not None:
            out += self.intercept
        return out


def pieces(length: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def block_rows(rows: int, layer: Layer) -> int:
    row_bytes = sum(layer.coef.shape) * layer.coef.itemsize
    efficient = min(_EFFICIENT_ROWS, max(64, rows // 16), _LARGEST_BYTES // row_bytes)
    return max(1, min(rows, max(efficient, _CACHED_BYTES // row_bytes)))


def blocks(
    X: NDArray[Any], rows: Rows | None, layer: Layer
) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Each block's place among the rows visited, and its rows of X in the layer's dtype."""
    count = len(X if rows is None else rows)
    for piece in pieces(count, block_rows(count, layer)):
        yield piece, X[piece if rows is None else rows[piece]].astype(layer.coef.dtype, copy=False)


def add_gradient(sums: Layer, block: NDArray[Any], slopes: NDArray[Any]) -> None:
    # matmul cannot add to its output, so the terms are made in parts that stay in cache.
    outputs, features = sums.coef.shape
    for part in pieces(outputs, max(256, _CACHED_BYTES // (features * block.itemsize))):
        sums.coef[part] += slopes[:, part].T @ block
    if sums.intercept is not None:
        sums.intercept[:] += np.ones(len(slopes), slopes.dtype) @ slopes


def sweep(
    X: NDArray[Any],
    rows: Rows | None,
    targets: Targets,
    layer: Layer,
    scale: float,
    *,
    offset: NDArray[Any] | None = None,
    direction: Layer | None = None,
    sums: Layer | None = None,
    input_gradient: NDArray[Any] | None = None,
    values: NDArray[Any] | None = None,
) -> float:
    """`scale` times the sum of the loss over the rows visited, whose targets these are.

    Its gradient, or with a `direction` its Hessian product, is added to `sums`. Those rows of
    `input_gradient` get the gradient for X, and those of `values` their own loss.
    """
    kernel, total = protocol.compiled(targets.loss), protocol.Extended(0.0)
    shape = (block_rows(len(targets.truth), layer), targets.outputs)
    buffers = np.empty((1 if direction is None else 2, *shape), layer.coef.dtype)
    with np.errstate(all="ignore"):  # An infinite score is the loss's to judge.
        for piece, block in blocks(X, rows, layer):
            _, truth, weight, _ = targets.take(piece)
            weight = np.multiply(1 if weight is None else weight, scale, dtype=np.float64)
            place = piece if rows is None else rows[piece]
            scores = layer.scores(block, buffers[0, : len(block)])
            if offset is not None:
                scores += offset[piece]
            reduction = "sum" if values is None else "none"
            if direction is not None:
                change = direction.scores(block, buffers[1, : len(block)])
                value, slopes = 0.0, kernel.product(truth, scores, change, weight, "sum")
            elif sums is not None:
                value, slopes = kernel.evaluate(truth, scores, weight, reduction, True, scores)
            else:
                value = kernel.evaluate(truth, scores, weight, reduction, False, None)
            if values is None:
                total += value
            else:
                values[place] = value
            if sums is not None:
                add_gradient(sums, block, slopes)
            if input_gradient is not None:  # Last, as it may be X itself.
                input_gradient[place] = slopes @ layer.coef
    return float(total)

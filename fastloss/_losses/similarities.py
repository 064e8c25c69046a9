"""InfoNCE's cross-entropies, of the products of two tables of vectors.

`pick_keys` and `pick_both_ways` give each pair's loss. With `factors`, they also give the gradients
of the sum of the losses times those, for the two tables' `vectors`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastloss._core.runtime import kernels
from fastloss._losses import blocks
from fastloss._losses.families.softmax import SoftmaxCrossEntropy

Table = NDArray[Any]
Vector = NDArray[np.float64]

_CROSS_ENTROPY = SoftmaxCrossEntropy()
_MODULE = "coupled.similarities"
_KEPT_BYTES = 128 << 20
_KEPT_ROWS_PER_FEATURE = 64  # So that the logits kept are a bounded multiple of the tables.


class Directions(NamedTuple):
    """A table's rows, each scaled to one `length`. A row of zeros stays."""

    vectors: Table
    factors: Vector
    length: float

    @classmethod
    def of(cls, table: Table, dtype: Any, length: float = 1.0) -> "Directions":
        table = np.ascontiguousarray(table, dtype)
        vectors, factors = kernels(_MODULE).normalise(
            table if table.flags.aligned else table.copy(), length
        )
        return cls(vectors, factors, length)

    def pull_back(self, slopes: Table) -> Table:
        """Turns the gradient for `vectors` into that for the table, in place."""
        kernels(_MODULE).pull_back(slopes, *self)
        return slopes


def _pieces(asking: Table, choices: Table) -> list[slice]:
    rows = blocks.block_rows(len(asking), blocks.Layer(choices, None))
    return [*blocks.pieces(len(asking), rows)]


def _add_slopes(piece: slice, block: Table, asking: Table, choices: Table, slopes: Any) -> None:
    """From those of a block of logits. The first block starts the sum for the choices."""
    np.matmul(block, choices, out=slopes[0][piece])
    if piece.start:
        blocks.add_gradient(blocks.Layer(slopes[1], None), asking[piece], block)
    else:
        np.matmul(block.T, asking[piece], out=slopes[1])


def pick_keys(queries: Directions, keys: Directions, factors: Vector | None) -> tuple[Vector, Any]:
    return _pick_own_row(queries.vectors, keys.vectors, factors)


def _pick_own_row(asking: Table, choices: Table, factors: Vector | None) -> tuple[Vector, Any]:
    count = len(asking)
    values, labels = np.zeros(count), np.arange(count)
    slopes = None if factors is None else (np.empty_like(asking), np.empty_like(choices))
    if len(choices) < 2 or not count:  # There is nothing to choose, but a NaN still shows.
        spoiled = 0 * (asking.sum() + choices.sum())
        return values + spoiled, slopes and tuple(np.full_like(x, spoiled) for x in slopes)
    pieces = _pieces(asking, choices)
    buffer = np.empty((pieces[0].stop, len(choices)), choices.dtype)
    for piece in pieces:
        logits = np.matmul(asking[piece], choices.T, out=buffer[: piece.stop - piece.start])
        if factors is None:
            values[piece] = _CROSS_ENTROPY(labels[piece], logits, reduction="none")
            continue
        values[piece], _ = _CROSS_ENTROPY.value_and_grad(
            labels[piece], logits, reduction="none", out=logits, upstream=factors[piece]
        )
        _add_slopes(piece, logits, asking, choices, slopes)
    return values, slopes


def pick_both_ways(
    queries: Directions, keys: Directions, factors: Vector | None
) -> tuple[Vector, Any]:
    q, k, halves = queries.vectors, keys.vectors, None if factors is None else factors / 2
    if len(q) > 1 and (shared := _share_exponentials(q, k, queries.length**2, halves)):
        return shared
    values, slopes = _pick_own_row(q, k, halves)
    mirrored, more = _pick_own_row(k[: len(q)], q, halves)
    if slopes:
        slopes[0][...] += more[1]
        slopes[1][: len(q)] += more[0]
    return (values + mirrored) / 2, slopes


def _share_exponentials(
    queries: Table, keys: Table, bound: float, factors: Vector | None
) -> tuple[Vector, Any] | None:
    """No logit is above `bound`, so one shift serves every row and column, and so one `exp`.

    None if that leaves a sum too near underflow, as temperatures below 0.01 can, or there is a NaN.
    """
    count, kernel = len(queries), kernels(_MODULE)
    reach, least = (50, 1e-25) if keys.dtype == np.float32 else (500, 1e-250)
    shift, pieces = float(keys.dtype.type(max(0, bound - reach))), _pieces(queries, keys)
    # The gradient needs every column's sum, and so a second visit to each block.
    keeps = len(pieces) == 1 or (
        factors is not None
        and count * len(keys) * keys.itemsize <= _KEPT_BYTES
        and count <= _KEPT_ROWS_PER_FEATURE * keys.shape[1]
    )
    buffer = np.empty((count if keeps else pieces[0].stop, len(keys)), keys.dtype)
    own, others = np.empty(count), np.zeros((2, count))  # Apart, so that a small loss keeps digits.

    def diagonal(block: Table, piece: slice) -> Table:
        return block.reshape(-1)[piece.start :: len(keys) + 1]

    def exponentials(piece: slice) -> tuple[Table, Vector, Table]:
        block = buffer[piece] if keeps else buffer[: piece.stop - piece.start]
        matched = diagonal(np.matmul(queries[piece], keys.T, out=block), piece)
        own[piece], matched[:] = matched, -np.inf
        by_row, by_column = kernel.exponentiate(block, shift)
        return block, by_row, by_column

    for piece in pieces:
        _, others[0, piece], parts = exponentials(piece)
        others[1] += parts[:, :count].sum(axis=0, dtype=np.float64)
        if not others[0, piece].min() > least:
            return None
    matches = np.exp(own - shift)
    values = np.log1p(others / matches).sum(axis=0) / 2
    if not (others[1].min() > least and matches.min() > 1e-300 and values.max() < np.inf):
        return None
    if factors is None:
        return values, None
    if not 1e-9 < abs(factors).max() < 1e9:
        return None

    shares, by_column = factors / (others + matches), np.zeros(len(keys), keys.dtype)
    by_column[:count], pulls = shares[1], -(shares * others).sum(axis=0)
    slopes = np.empty_like(queries), np.empty_like(keys)
    for piece in pieces:
        block = buffer[piece] if keeps else exponentials(piece)[0]
        kernel.weigh(block, shares[0, piece], by_column)
        diagonal(block, piece)[:] = pulls[piece]
        _add_slopes(piece, block, queries, keys, slopes)
    return values, slopes

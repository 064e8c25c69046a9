"""Connectionist temporal classification, on logarithms as in the textbooks."""

import math
from typing import Any

from ._samples import Call, Index, Sample, read, reduce_samples, require

Row = list[float]


def _log_sum(terms: Row) -> float:
    top = max(terms, default=-math.inf)
    return top if math.isinf(top) else top + math.log(math.fsum(math.exp(x - top) for x in terms))


def _log_softmax(z: Row) -> Row:
    gaps = [0.0 if x == max(z) else x - max(z) for x in z]
    return [gap - _log_sum(gaps) for gap in gaps]


def _arrivals(states: list[int], frames: list[Row]) -> list[Row]:
    """For each frame and one more: the log-probability of coming to each state, before it emits."""
    left = [0.0] + [-math.inf] * (len(states) - 1)
    rows = []
    for log_p in [*frames, None]:
        can_skip = [s >= 2 and states[s] != states[s - 2] for s in range(len(states))]
        rows.append(
            [_log_sum(left[max(s - 1 - skip, 0) : s + 1]) for s, skip in enumerate(can_skip)]
        )
        if log_p is not None:
            left = [x + log_p[k] for x, k in zip(rows[-1], states, strict=True)]
    return rows


def _sequence(labels: list[int], logits: list[Row], blank: int) -> tuple[float, list[Row]]:
    if any(any(map(math.isnan, z)) or max(z) == -math.inf for z in logits):
        return math.nan, [[math.nan] * len(z) for z in logits]
    states = [blank, *(k for label in labels for k in (label, blank))]
    frames = [_log_softmax(z) for z in logits]
    before = _arrivals(states, frames)
    after = _arrivals(states[::-1], frames[::-1])
    log_total = before[-1][-1]
    if log_total == -math.inf:
        return math.inf, []
    slopes = [[math.exp(x) for x in log_p] for log_p in frames]
    for t, log_p in enumerate(frames):
        for s, k in enumerate(states):
            slopes[t][k] -= math.exp(before[t][s] + log_p[k] + after[-2 - t][-1 - s] - log_total)
    return 0.0 - log_total, slopes


def _first(entries: list[Any], lengths: Any, sequence: int) -> list[Any] | None:
    """The entries that count, or None if a mask skips the sequence."""
    if lengths is None:
        length = len(entries) - entries.count(None)
        if entries and not length:
            return None
    else:
        grid = read(lengths)
        length = grid.cells[(sequence, 0)[: len(grid.shape)]]
        require(0 <= length <= len(entries) and length.is_integer(), f"a length is {length}")
    return None if None in entries[: int(length)] else entries[: int(length)]


def ctc(
    y_true: Any,
    y_pred: Any,
    *,
    input_lengths: Any = None,
    target_lengths: Any = None,
    blank: int = 0,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """Its error grows with the loss: about `eps*loss` for each frame, in the gradient too."""
    prediction, targets = read(y_pred), [read(row) for row in y_true]
    require(len(prediction.shape) == 3, f"y_pred has shape {prediction.shape}")
    require(all(len(row.shape) == 1 for row in targets), "y_true must hold sequences of labels")
    require(getattr(y_true, "ndim", 0) <= 2, "y_true has too many axes")  # It may have no rows.
    count, n_frames, n_classes = prediction.shape
    require(len(targets) == count, f"y_true has {len(targets)} sequences, y_pred {count}")
    require(-n_classes <= blank < n_classes, f"blank is {blank}")
    blank %= n_classes

    def evaluate(at: Index) -> Sample | None:
        (i,) = at
        rows = [[prediction.cells[i, t, k] for k in range(n_classes)] for t in range(n_frames)]
        logits = _first([None if None in row else row for row in rows], input_lengths, i)
        labels = _first([*targets[i].cells.values()], target_lengths, i)
        if logits is None or labels is None:
            return None
        for label in labels:
            require(label in range(n_classes) and label != blank, f"y_true holds label {label}")
        loss, slopes = _sequence([*map(int, labels)], logits, blank)
        rows_of = enumerate(slopes)
        return Sample(loss, [{(i, t, k): x for t, row in rows_of for k, x in enumerate(row)}])

    call = Call(sample_weight, reduction, return_grad, out)
    return reduce_samples(evaluate, (count,), [prediction], call)

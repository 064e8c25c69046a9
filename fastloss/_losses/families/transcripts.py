"""CTC's targets and lengths, as people hold them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastloss._core import errors
from fastloss._kernels.arrays.ragged import joined
from fastloss._losses.own_call import plain_array

Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]


def read_lengths(name: str, given: Any, limits: Any, count: int, kept: Flags | None) -> Indices:
    """One for each sequence, up to its limit. Those that are not `kept` become 0, unchecked."""
    array = plain_array(given, name)
    if array.shape not in ((), (count,), (count, 1)):
        raise ValueError(f"{name} has shape {array.shape}, but there are {count} sequences")
    if hasattr(array, "mask"):
        raise ValueError(f"{name} has masked entries; give those sequences a sample_weight of 0")
    lengths = array.ravel() if array.ndim else np.full(count, array)
    is_plain = lengths.dtype.kind == "i" and kept is None and type(limits) is int
    if is_plain and (quick := joined(lengths[None], [count], limits + 1, -1)) is not None:
        return quick
    if kept is not None:
        lengths = np.where(kept, lengths, 0)
    valid = (lengths >= 0) & (lengths <= limits)
    if lengths.dtype.kind not in "iu":
        valid &= lengths == np.floor(lengths)
    if not valid.all():
        at = int(valid.argmin())
        limit = np.broadcast_to(limits, count)[at]
        raise errors.bad_value(name, array, [at], f"whole numbers from 0 to {limit}")
    return lengths.astype(np.intp)


def lengths_under_mask(mask: Flags, lengths: Indices | None) -> tuple[Indices, Flags]:
    """The lengths, by default up to a masked end, and the sequences that the mask skips."""
    first_masked = (~np.logical_or.accumulate(mask, axis=1)).sum(axis=1)
    if lengths is None:
        return first_masked, (first_masked == 0) | (first_masked < (~mask).sum(axis=1))
    return lengths, first_masked < lengths


class Transcripts(NamedTuple):
    """Rows of labels, each with its own width."""

    padded: NDArray[Any]
    widths: Any

    @classmethod
    def read(cls, y_true: Any) -> "Transcripts":
        holds_rows = isinstance(y_true, list | tuple) or (
            getattr(y_true, "ndim", 1) == 1
            and ((array := np.asarray(y_true)).dtype == object or not array.size)
        )
        if not holds_rows:
            padded = plain_array(y_true, "y_true")
            if padded.ndim != 2:
                raise _not_sequences(f"it has shape {padded.shape}")
            return cls(padded, padded.shape[1])
        rows = [plain_array(row, f"y_true[{i}]") for i, row in enumerate(y_true)]
        for i, row in enumerate(rows):
            if row.ndim != 1:
                raise _not_sequences(f"y_true[{i}] has shape {row.shape}")
        widths = np.array([len(row) for row in rows], np.intp)
        library: Any = np.ma if any(hasattr(row, "mask") for row in rows) else np
        flat = library.concatenate([row for row in rows if len(row)] or [np.zeros(0, int)])
        inside = np.arange(widths.max(initial=0)) < widths[:, None]
        padded = library.zeros(inside.shape, flat.dtype)
        if library is not np:
            padded[~inside] = np.ma.masked
        padded[inside] = flat
        return cls(padded, widths)

    def labels(self, lengths: Indices, classes: int, blank: int) -> Indices:
        """The first `lengths` of each row, checked and joined."""
        padded = np.asarray(self.padded)
        if (
            padded.dtype.kind == "i"
            and (quick := joined(padded, lengths, classes, blank)) is not None
        ):
            return quick
        inside = np.arange(padded.shape[1]) < lengths[:, None]
        labels = padded[inside]
        valid = (labels >= 0) & (labels < np.intp(classes)) & (labels != np.intp(blank))
        if labels.dtype.kind not in "iu":
            valid &= labels == np.floor(labels)
        if not valid.all():
            expected = (
                f"whole numbers from 0 to {classes - 1} other than the blank, {blank} (for padded "
                "rows, give target_lengths)"
            )
            place = np.argwhere(inside)[valid.argmin()].tolist()
            raise errors.bad_value("y_true", padded, place, expected)
        return labels.astype(np.intp, copy=False)


def _not_sequences(problem: str) -> ValueError:
    return ValueError(
        f"y_true must have the shape (batch, labels) or be a list of sequences, but {problem}"
    )

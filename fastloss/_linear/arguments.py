"""From what a caller gives a linear model to checked `Samples`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._core import errors
from fastloss._core.errors import Shape
from fastloss._core.inputs import as_array
from fastloss._linear.matrix import Vector, dummies_as_csr, hold
from fastloss._linear.samples import Samples
from fastloss._losses import parameters, protocol
from fastloss._losses.base import BaseLoss, Loss
from fastloss._losses.protocol import Extended
from fastloss._losses.targets import Targets, prediction_shape


def check_loss(loss: Any, groups: Any = None, *, whole_data: bool = False) -> None:
    protocol.refuse_rows_without_classes(loss)
    if isinstance(loss, BaseLoss) and loss.spec.coupling in ("groups", "risk_sets"):
        protocol.checked_spec(loss, whole_data=whole_data)
        return
    spec = protocol.checked_spec(loss) if isinstance(loss, Loss) else None
    if spec is None or spec.coupling != "none" or not spec.truths:
        raise TypeError(
            "loss must be an instance of fastloss.Loss, that is, a mean over samples, such as "
            f"fastloss.MSE(); got {loss!r}"
        )
    if spec.class_axis not in (None, -1, 1):
        raise ValueError(
            f"the scores have a column for each class, so axis must be -1 or 1, got {loss!r}"
        )
    if groups is not None:
        raise TypeError(f"{type(loss).__name__} takes no groups: it does not compare samples")


def read_targets(loss: BaseLoss, *arguments: Any, copy: bool = True) -> tuple[Targets, Extended]:
    """`protocol.read_targets`, with errors in a linear model's words."""
    try:
        return protocol.read_targets(loss, *arguments, copy=copy)
    except ValueError as error:
        raise errors.renamed(error, y_true="y", y_pred="the table of scores") from None


def read_offset(offset: Any, loss: BaseLoss, count: int, output_shape: Shape) -> Vector:
    """A private table with a column for each output, and NaN where `offset` is masked."""
    given, spec = as_array(offset, "offset"), loss.spec
    values = np.ma.filled(given.astype(np.float64), np.nan) if hasattr(given, "mask") else given
    values, outputs = np.array(values, np.float64), int(np.prod(output_shape))
    if values.shape == (count, outputs):
        return values
    if spec.per_class or values.shape not in ((), (count,), (count, 1)):
        shapes = f"({count},) or " * bool(output_shape and not spec.per_class)
        raise ValueError(
            f"offset must have shape {shapes}{(count, *output_shape)}, but has shape {values.shape}"
        )
    if len(spec.predictions) == 1:
        return np.broadcast_to(values.reshape(-1, 1), (count, outputs))
    table = np.zeros((count, outputs))
    table[:, 0] = values.ravel()
    return table


def read_samples(
    loss: BaseLoss, X: Any, y: Any, sample_weight: Any, offset: Any, n_classes: int | None
) -> Samples:
    """Everything is checked but whether X is finite: see `Samples.check_matrix`."""
    matrix, skipped = hold(X) if (dummies := dummies_as_csr(X)) is None else (dummies, None)
    count, spec = matrix.shape[0], loss.spec
    y = as_array(y, "y")
    if y.ndim not in (1, 2) or len(y) != count or 0 in y.shape[1:]:
        raise ValueError(
            f"X has {count} rows, so y must have shape ({count},) or ({count}, columns), but it "
            f"has shape {y.shape}"
        )
    if hasattr(offset, "mask") and isinstance(offset, np.ndarray) and offset.shape[:1] == (count,):
        hidden: Any = np.ma.getmaskarray(offset).reshape(count, -1).any(axis=1)
        skipped = hidden if skipped is None else skipped | hidden

    if spec.per_class:
        if n_classes is not None and (n_classes := parameters.integer("n_classes", n_classes)) < 1:
            raise ValueError(f"n_classes must be at least 1, got {n_classes}")
        classes = n_classes or protocol.count_classes(loss, y, sample_weight, skipped)
        shape: Shape = (count, classes if count else max(classes, 2))
        y = y[:, 0] if y.shape[1:] == (1,) else y
    elif n_classes is not None:
        raise ValueError(
            f"n_classes is for losses with a class axis, but {loss!r} has one output for each "
            "column of y"
        )
    else:
        if len(spec.predictions) > 1 and y.shape[1:] == (1,):
            y = y[:, 0]
        if len(spec.truths) > 1 and y.shape[1:] != (len(spec.truths),):
            raise ValueError(
                f"y must have the columns {', '.join(spec.truths)}, but has shape {y.shape}"
            )
        shape = prediction_shape(spec, y.shape)
        if len(shape) > 2:
            predicted = "several numbers" if spec.shares_truth else ", ".join(spec.predictions)
            raise ValueError(
                f"{type(loss).__name__} predicts {predicted} for one target, "
                f"but y has shape {y.shape}; fit each of its columns on its own"
            )
    targets, mass = read_targets(loss, y, sample_weight, shape, skipped)

    table = None if offset is None else read_offset(offset, loss, count, shape[1:])
    if table is not None and not np.isfinite(table).all():
        table = without_skipped(table, targets.counted())
    return Samples(matrix, targets, table, mass)


def without_skipped(offset: Vector, counted: NDArray[np.bool_]) -> Vector:
    offending = ~np.isfinite(offset).all(axis=1) & counted
    if offending.any():
        row = offending.argmax()
        raise ValueError(
            f"offset must be finite, but row {row} of it is {offset[row].squeeze()}; give a row "
            "with no exposure a sample_weight of 0"
        )
    return np.where(counted[:, None], offset, 0)


def by_feature(name: str, value: Any, features: int, names: Any) -> float | Vector:
    """A penalty: a number, or a read-only copy of one for each feature."""
    if names is not None and hasattr(value, "loc") and set(value.index) == set(names):
        value = value.loc[list(names)]
    if not np.ndim(value):
        return parameters.non_negative(name, value)
    vector = parameters.weight_vector(name, value, "feature")
    if vector.shape != (features,):
        raise ValueError(f"{name} has {len(vector)} entries, but X has {features} features")
    return vector

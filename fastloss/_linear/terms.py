"""Each row's loss and its derivatives by the scores, through the loss's public methods."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._core.spec import Spec
from fastloss._linear.matrix import Vector
from fastloss._losses.protocol import Targets


def couples_outputs(spec: Spec) -> bool:
    """Whether a row of scores is one sample. Otherwise each score is."""
    return spec.per_class or len(spec.predictions) > 1


@functools.lru_cache(maxsize=16)
def output_pairs(outputs: int, coupled: bool) -> NDArray[np.intp]:
    """The upper triangle's indices, row by row, or only the diagonal's."""
    indices = np.triu_indices(outputs) if coupled else np.diag_indices(outputs)
    return np.column_stack(indices).astype(np.intp)


def curvature_pairs(targets: Targets) -> NDArray[np.intp]:
    """The outputs between which a row can have curvature."""
    return output_pairs(targets.outputs, couples_outputs(targets.loss.spec))


class Terms:
    """Takes and gives tables with a column for each output. Weights are multiplied by `scale`."""

    def __init__(self, targets: Targets, scale: float) -> None:
        self.targets, self.scale = targets, scale
        self.loss: Any = targets.loss
        self.weight = scale if targets.weight is None else targets.weight * np.float64(scale)
        self.coupled = couples_outputs(self.loss.spec)
        self._shape = (len(targets.truth), *targets.row_shape)

    def take(self, rows: Any) -> "Terms":
        return Terms(self.targets.take(rows), self.scale)

    def weight_table(self) -> Vector:
        """With one column, or one for each output."""
        if self.targets.weight is None:
            return np.full((self._shape[0], 1), self.scale)
        return np.asarray(self.weight, np.float64).reshape(self._shape[0], -1)

    def first_order(self, scores: Vector) -> tuple[Vector, Vector]:
        """The samples' values, flat, and the slopes."""
        values, slopes = self.loss.value_and_grad(
            self.targets.truth,
            scores.reshape(self._shape),
            sample_weight=self.weight,
            reduction="none",
        )
        return values.ravel(), np.ascontiguousarray(slopes).reshape(scores.shape)

    def diagonal(self, scores: Vector) -> Vector:
        _, diagonal = self.loss.grad_and_hess(
            self.targets.truth,
            scores.reshape(self._shape),
            sample_weight=self.weight,
            reduction="sum",
        )
        return diagonal.reshape(scores.shape)

    def product(self, scores: Vector, direction: Vector) -> Vector:
        """Of coupled outputs: each row's Hessian times the one `direction`."""
        direction = np.broadcast_to(direction, scores.shape)
        return self.loss.hessp(
            self.targets.truth, scores, direction, sample_weight=self.weight, reduction="sum"
        )

    def curvature(self, scores: Vector) -> Vector:
        """Each row's Hessian, with a column for each of `curvature_pairs`."""
        if not self.coupled:
            return self.diagonal(scores)
        units = enumerate(np.eye(scores.shape[1]))
        return np.hstack([self.product(scores, unit)[:, k:] for k, unit in units])

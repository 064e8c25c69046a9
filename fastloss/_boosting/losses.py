"""Which losses a booster can take, and how many scores it gives them for a row."""

from typing import Any

from numpy.typing import NDArray

from fastloss._core.spec import Link, Spec
from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss, Loss


def check_metric(loss: BaseLoss) -> Spec:
    protocol.refuse_rows_without_classes(loss)
    spec = protocol.checked_spec(loss, whole_data=True)
    if spec.coupling == "overlap":
        raise TypeError(
            f"{type(loss).__name__} is one ratio for all the rows, and gives trees no curvature to "
            "step by; train with a cross-entropy"
        )
    if not (spec.couples_rows or isinstance(protocol.per_sample(loss), Loss)):
        raise TypeError(f"a booster needs a loss of a truth and a prediction, got {loss!r}")
    if spec.class_axis not in (None, -1, 1):
        raise ValueError(f"a booster's classes are along axis 1, got {loss!r}")
    return spec


def trainable(loss: BaseLoss) -> Any:
    """The loss to take steps on. A function of a mean, such as RMSE, has that mean's minimum."""
    if check_metric(loss).predicts == "probability":
        raise TypeError(
            f"{type(loss).__name__} takes probabilities, but a booster's scores are unbounded; "
            "train with the loss on logits, whose name starts with Sigmoid or Softmax"
        )
    return protocol.per_sample(loss)


def first_link(spec: Spec) -> Link:
    """The link by which a library reads the first prediction. A hinge's score goes as a logit."""
    if spec.per_class:
        return "softmax"
    return "logit" if spec.truth_domain == "sign" else spec.links[0]


def has_outputs(spec: Spec, y: NDArray[Any]) -> bool:
    """Whether `y` has several columns that are each a problem of their own."""
    return y.ndim > 1 and y.shape[1] > 1 and len(spec.truths) == 1 and not spec.per_class


def _scores_for_a_label(spec: Spec) -> int:
    return spec.parameter_shape[0] if spec.shares_truth else len(spec.predictions)


def count_scores(loss: BaseLoss, y: NDArray[Any], weight: Any, asked: int | None = None) -> int:
    """The scores for one row. `asked` is the caller's `num_class`, which must agree."""
    spec, name = loss.spec, type(loss).__name__
    if spec.couples_rows:
        if has_outputs(spec, y) or asked not in (None, 1):
            raise ValueError(f"{name} takes one score per row; fit a model for each output")
        return 1
    if spec.per_class:
        if y.ndim == 2 and y.shape[1] > 1 and asked not in (None, y.shape[1]):
            raise ValueError(f"y_true has {y.shape[1]} columns for {asked} classes")
        if (classes := protocol.count_classes(loss, y, weight, n_classes=asked)) < 2:
            raise one_score(loss)
        return classes
    scores, outputs = _scores_for_a_label(spec), has_outputs(spec, y)
    if len(spec.truths) > 1 and y.shape[1:] != (len(spec.truths),):
        raise ValueError(
            f"{name} needs labels with the {len(spec.truths)} columns {', '.join(spec.truths)}, "
            f"got shape {y.shape}"
        )
    if spec.shares_truth and scores == 1:
        raise ValueError("a booster takes a single quantile as a number, not as a vector of one")
    if outputs and scores > 1:
        raise ValueError(f"{name} has {scores} scores for one label; fit a model for each output")
    if not spec.shares_truth:
        protocol.refuse_parameters_by_row(loss, y.shape if outputs else y.shape[:1])
    if outputs:
        scores = y.shape[1]
    if asked not in (None, scores):
        raise ValueError(
            f"{name} takes {scores} score{'s' * (scores > 1)} per row here, but the booster has "
            f"{asked} classes; for classes, use a loss whose name starts with Softmax"
        )
    return scores


def one_score(loss: BaseLoss) -> ValueError:
    return ValueError(
        f"{type(loss).__name__} needs one score per class, but the booster gives one per row; "
        "set num_class, or for two classes use a loss whose name starts with Sigmoid"
    )


def check_scores(loss: BaseLoss, raw: NDArray[Any]) -> None:
    """A vector of scores could pass for a single sample with very many classes or columns."""
    spec = loss.spec
    if spec.per_class and (raw.ndim < 2 or raw.shape[1] < 2):
        raise one_score(loss)
    if (columns := _scores_for_a_label(spec)) > 1 and raw.shape[1:] != (columns,):
        raise ValueError(
            f"{type(loss).__name__} needs {columns} scores per row, got shape {raw.shape}; "
            f"set LightGBM's num_class or XGBoost's num_target to {columns}"
        )

"""What the four estimators share: the default loss, labels, weights and predictions."""

from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._boosting.losses import count_scores, first_link, one_score, trainable
from fastloss._boosting.truth import Truth, as_labels
from fastloss._core import stored
from fastloss._core.inputs import as_array, check_columns, check_names, column_names
from fastloss._core.records import survival_table
from fastloss._losses.base import Array, BaseLoss
from fastloss._losses.families.binary import SigmoidCrossEntropy
from fastloss._losses.families.regression import MSE
from fastloss._losses.families.softmax import SoftmaxCrossEntropy
from fastloss._losses.ordering import is_judged_by_order, order_score
from fastloss._losses.skill import skill_score


def refuse_nested(params: Mapping[str, Any]) -> None:
    """Both libraries take any keyword, so a search over `loss__delta` would vary nothing."""
    for name in params:
        if name.startswith("loss__"):
            raise ValueError(f"{name} cannot be set, as a loss is immutable; set loss to a new one")


def check_plain(estimator: Any, regressor: type, classifier: type) -> None:
    if not isinstance(estimator, (regressor, classifier)) or "Dask" in type(estimator).__name__:
        raise TypeError(
            f"fit takes an {regressor.__name__} or an {classifier.__name__}, on one machine; give "
            f"a {type(estimator).__name__} objective=sklearn_objective(loss) and a starting_score"
        )


def for_eval_set(values: Any, index: int) -> Any:
    """One evaluation set's entry in a list or a dictionary that may lack it."""
    if values is None:
        return None
    return (values if isinstance(values, dict) else dict(enumerate(values))).get(index)


def groups_for_eval_set(groups: Any, eval_groups: Any, index: int) -> Any:
    own = for_eval_set(eval_groups, index)
    if own is None and groups is not None:
        raise ValueError(f"there are groups, so evaluation set {index} needs its eval_groups")
    return own


def _by_class(classes: Any, y: Any, class_weight: Any) -> Array:
    if isinstance(class_weight, str):
        from sklearn.utils.class_weight import compute_sample_weight

        return compute_sample_weight(class_weight, y)
    by_label = dict(class_weight)
    if unknown := by_label.keys() - set(classes):
        raise ValueError(f"class_weight names {unknown}, which is not among the classes {classes}")
    if y.ndim > 1:
        raise ValueError("class_weight needs one label for each row")
    return np.array([by_label.get(label, 1.0) for label in classes])[np.searchsorted(classes, y)]


def _weights(y: Any, sample_weight: Any, by_class: Any = None) -> Any:
    """A row's weight: the caller's, times its class's, and 0 if it is masked."""
    weight = by_class
    if sample_weight is not None:
        given = np.ma.filled(as_array(sample_weight, "sample_weight"), 0)
        if given.ndim and given.shape not in ((len(y),), (len(y), 1)):
            raise ValueError(f"sample_weight has shape {given.shape} for {len(y)} rows")
        weight = given.ravel() * (np.ones(len(y)) if weight is None else weight)
    if np.ma.is_masked(y):
        masked = y.mask.reshape(len(y), -1)
        if np.any(masked.any(axis=1) != masked.all(axis=1)):
            raise ValueError("a booster skips whole rows, but y is masked in part of a row")
        weight = ~masked[:, 0] * (1.0 if weight is None else weight)
    return weight


def _required(y: Any) -> Any:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    return y


class _Fitted:
    loss: Any
    loss_: Any
    _label_names: Any = None

    def _check_label_names(self, y: Any) -> None:
        check_names(self.loss_.spec, y, None)
        check_columns("y", y, self._label_names, "the y of the fit")

    def __getstate__(self) -> dict[str, Any]:
        return stored.stamped(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(stored.opened(state, type(self)))


class Regression(_Fitted):
    """Comes before the library's regressor among the bases."""

    def _choose_loss(self, y: Any) -> None:
        self._label_names = column_names(y)
        self._set_loss()
        if trainable(self.loss_).spec.per_class and as_labels(y).ndim < 2:
            raise one_score(self.loss_)

    def _set_loss(self) -> None:
        self.loss_ = MSE() if self.loss is None else self.loss

    def _truth(self, y: Any, sample_weight: Any, class_weight: Any) -> Truth:
        self._check_label_names(y)
        spec = self.loss_.spec
        y = as_array(survival_table(spec, _required(y), "y"), "y")
        labels = as_labels(np.ma.filled(y, 0), spec)
        by_class = None
        if class_weight is not None:
            by_class = _by_class(np.unique(labels), labels, class_weight)
        return Truth(labels, _weights(y, sample_weight, by_class))

    def score(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """R². Of a truth or a prediction with several columns, the first counts.

        A survival model's score is its concordance, and a ranking's its mean NDCG over `groups`.
        That of several quantiles is D²: the share of the best constant's loss that they save.
        """
        from fastloss.metrics import r2_score

        self._check_label_names(y)
        if is_judged_by_order(self.loss_.spec):
            return order_score(self.loss_.spec, y, self._raw(X), sample_weight, groups)  # type: ignore[attr-defined]
        pred, spec = self.predict(X), self.loss_.spec  # type: ignore[attr-defined]
        y = as_array(y, "y")[:, 0] if len(spec.truths) > 1 else y
        if spec.shares_truth:
            return skill_score(self.loss_, y, pred, sample_weight)
        pred = pred[:, 0] if spec.predicts_several else pred
        return float(r2_score(y, pred, sample_weight=sample_weight))


class Classification(_Fitted):
    """Comes before the library's classifier among the bases."""

    _classes: Any

    def _choose_loss(self, y: Any) -> None:
        from sklearn.utils.multiclass import check_classification_targets

        labels, self._label_names = _class_labels(y), column_names(y)
        counted = np.ma.compressed(labels) if np.ma.is_masked(labels) else labels
        check_classification_targets(counted)
        classes = np.unique(counted)
        if labels.ndim > 1 and not set(classes) <= {0, 1}:
            raise ValueError("labels with several columns must be 0 or 1")
        self._set_classes(np.array([0, 1], classes.dtype) if labels.ndim > 1 else classes)
        if labels.ndim == 1:
            count_scores(self.loss_, np.zeros(2), None, len(classes) if len(classes) > 2 else 1)
        elif self.loss_.spec.per_class:
            raise one_score(self.loss_)

    def _set_classes(self, classes: NDArray[Any]) -> None:
        default = SoftmaxCrossEntropy if len(classes) > 2 else SigmoidCrossEntropy
        loss: BaseLoss = default() if self.loss is None else self.loss
        spec = trainable(loss).spec
        if first_link(spec) not in ("logit", "softmax") or len(spec.truths + spec.predictions) > 2:
            raise ValueError(
                f"a Classifier needs a loss of labels and logits or margins, which {loss!r} is "
                "not; use a Regressor, or define the loss with link='logit'"
            )
        renumbered = classes.tolist() != list(range(len(classes)))
        if renumbered and getattr(loss, "ignore_index", None) is not None:
            raise ValueError(
                "a Classifier renumbers the labels, so ignore_index would name another class; "
                "give those rows a sample_weight of 0"
            )
        self.loss_, self._classes = loss, classes

    def _truth(self, y: Any, sample_weight: Any, class_weight: Any) -> Truth:
        self._check_label_names(y)
        given = _class_labels(y)
        labels = np.ma.filled(given, self._classes[0])
        if not (known := np.isin(labels, self._classes)).all():
            raise ValueError(f"an evaluation set has the unseen label {labels[~known][0]!r}")
        by_class = None if class_weight is None else _by_class(self._classes, labels, class_weight)
        codes = as_labels(np.searchsorted(self._classes, labels))
        return Truth(codes, _weights(given, sample_weight, by_class))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        from sklearn.metrics import accuracy_score

        pred = self.predict(X)  # type: ignore[attr-defined]
        self._check_label_names(y)
        return float(accuracy_score(y, pred, sample_weight=sample_weight))

    def _labels(self, raw: Array) -> NDArray[Any]:
        codes = raw.argmax(axis=1) if self.loss_.spec.per_class else (raw > 0).astype(np.intp)
        return self._classes.take(codes, mode="clip")  # Clipped, in case there is one class.

    def _probabilities(self, raw: Array) -> Array:
        # Each from its own logit: 1 - p would round a small probability to 0.
        return self.loss_.inverse_link(np.stack([-raw, raw], axis=1) if raw.ndim == 1 else raw)


def if_probabilities(method: Callable[..., Any]) -> Any:
    """A hinge loss's classifier lacks `predict_proba`, which scikit-learn asks with `hasattr`."""

    def bound(self: Classification) -> Callable[..., Any]:
        loss = getattr(self, "loss_", self.loss)
        if isinstance(loss, BaseLoss) and loss.spec.links == ("identity",):
            raise AttributeError(f"{loss!r} gives no probabilities; use decision_function")
        return MethodType(method, self)

    return property(bound, doc=method.__doc__)


def _class_labels(y: Any) -> Any:
    labels = np.asanyarray(_required(y))
    if not labels.size:
        raise ValueError("y is empty")
    if labels.dtype == object and any(isinstance(label, str) for label in labels.flat):
        if not all(isinstance(label, str) for label in labels.flat):
            raise ValueError("y has missing labels, or strings among labels of another type")
    elif labels.dtype == object:  # As from nullable columns.
        labels = np.array(labels.tolist())
    return labels[:, 0] if labels.shape[1:] == (1,) else labels

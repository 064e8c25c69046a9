"""Scorers that ask a fitted model's own loss what its predictions mean."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastloss._core import stored
from fastloss._core.inputs import as_array
from fastloss._core.spec import Spec
from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss
from fastloss._losses.ordering import order_score
from fastloss.metrics._survival import concordance_index

_LINKS: dict[str, Callable[..., Any]] = {
    "identity": np.positive,
    "log": np.log,
    "logit": lambda p: np.log(p) - np.log1p(-p),
}
_VARIANCE, _DEVIATION = ("mean", "log_var"), ("mean", "log_std")
# From the model's columns to the scorer's: the factor on the second raw score.
_CONVERSIONS: dict[Any, float] = {(_VARIANCE, _DEVIATION): 0.5, (_DEVIATION, _VARIANCE): 2.0}


def _fitted_loss(estimator: Any) -> BaseLoss | None:
    """That of a fastloss estimator, also at the end of a pipeline or inside a search."""
    if hasattr(estimator, "steps"):
        return _fitted_loss(estimator.steps[-1][1])
    for name in "best_estimator_", "estimator_":
        if hasattr(estimator, name):
            return _fitted_loss(getattr(estimator, name))
    loss = getattr(estimator, "loss_", None)
    return loss if isinstance(loss, BaseLoss) else None


def _conversion(fitted: BaseLoss | None, loss: BaseLoss) -> float:
    if fitted is None:
        return 1.0
    theirs, ours = fitted.spec, loss.spec
    if factor := _CONVERSIONS.get((theirs.predictions, ours.predictions)):
        return factor
    is_reversed = {theirs.survival, ours.survival} == {"risk", "time"}
    several = len(theirs.predictions) > 1 or (len(ours.predictions) > 1 and theirs.shares_truth)
    if is_reversed or (several and theirs.predictions != ours.predictions):
        raise ValueError(
            f"{loss!r} cannot score a model of {fitted!r}: it needs {_meaning(ours)}, and the "
            f"model predicts {_meaning(theirs)}"
        )
    return 1.0


def _meaning(spec: Spec) -> str:
    if len(spec.predictions) > 1:
        return f"the columns {', '.join(spec.predictions)}"
    return {"risk": "a risk", "time": "a time"}.get(spec.survival, "the target")


def loss_of_predictions(
    y_true: Any,
    y_pred: Any,
    *,
    loss: Any,
    fitted: BaseLoss | None,
    sample_weight: Any = None,
    offset: Any = None,
    groups: Any = None,
) -> float:
    """`loss` of what a regressor's `predict` gives, which is the inverse link of the raw scores."""
    raw, links = np.array(as_array(y_pred, "y_pred"), np.float64), loss.spec.links
    if len(links) > 1 and raw.shape[1:] != (len(links),):
        raise ValueError(
            f"{loss!r} needs the predictions {', '.join(loss.spec.predictions)}, but the "
            f"estimator's have shape {raw.shape}"
        )
    factor, columns = _conversion(fitted, loss), raw.T if len(links) > 1 else [raw.T]
    with np.errstate(divide="ignore"):
        for column, link in zip(columns, links, strict=True):
            column[...] = _LINKS[link](column)
    if offset is not None:
        shift = np.asarray(as_array(offset, "offset")).T
        (raw.T if shift.shape == raw.T.shape else columns[0])[...] += shift.squeeze()
    columns[-1][...] *= factor
    grouping = {} if groups is None else {"groups": groups}
    return float(loss(y_true, raw, sample_weight=sample_weight, **grouping))


def concordance_of_predictions(
    y_true: Any, y_pred: Any, *, fitted: BaseLoss | None, sample_weight: Any = None
) -> float:
    """A survival model is judged as its `score` does. Any other model predicts risks."""
    if fitted is None or fitted.spec.survival == "no":
        return concordance_index(y_true, y_pred, sample_weight=sample_weight)
    return order_score(fitted.spec, y_true, np.asarray(y_pred), sample_weight, None)


@stored.public("fastloss.metrics")
class ModelScorer:
    """What `get_scorer` gives for a loss, and with `loss=None` for the concordance."""

    def __init__(self, loss: BaseLoss | None) -> None:
        if loss is not None:
            spec = protocol.checked_spec(loss, whole_data=True)
            binary = spec.truth_domain in ("probability", "sign") and len(spec.predictions) == 1
            if binary or spec.per_class or spec.coupling == "overlap":
                raise ValueError(
                    f"{loss!r} does not judge a regressor's predictions; score a classifier by a "
                    "name, such as 'neg_log_loss'"
                )
        self._loss, self._requests = loss, dict[str, Any]()

    def _scorer(self, fitted: BaseLoss | None) -> Any:
        from sklearn.metrics import make_scorer

        if self._loss is None:
            return make_scorer(concordance_of_predictions, fitted=fitted)
        options = {"loss": self._loss, "fitted": fitted}
        return make_scorer(loss_of_predictions, greater_is_better=False, **options)

    def __call__(
        self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None, **metadata: Any
    ) -> float:
        scorer = self._scorer(_fitted_loss(estimator))
        return scorer(estimator, X, y_true, sample_weight=sample_weight, **metadata)

    def set_score_request(self, **requests: Any) -> Self:
        """Ask metadata routing for `sample_weight`, and for a loss's `offset` and `groups`."""
        self._scorer(None).set_score_request(**requests)  # It checks them.
        self._requests = requests
        return self

    def get_metadata_routing(self) -> Any:
        """As a scikit-learn scorer's."""
        scorer = self._scorer(None)
        if self._requests:
            scorer.set_score_request(**self._requests)
        return scorer.get_metadata_routing()

    def _accept_sample_weight(self) -> bool:
        """A weighted search with several scorers asks each this."""
        return True

    def __repr__(self) -> str:
        return f"get_scorer({self._loss or 'concordance_index'!r})"

    def __getstate__(self) -> dict[str, Any]:
        return stored.stamped(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(stored.opened(state, type(self)))

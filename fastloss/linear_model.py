"""scikit-learn estimators that fit a linear model with any fastloss loss."""

import warnings
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss import special
from fastloss._core import stored, tables
from fastloss._core.extras import needs_extra
from fastloss._core.groups import encode_groups
from fastloss._core.inputs import check_columns, check_names, column_names
from fastloss._core.records import survival_table
from fastloss._linear.arguments import by_feature, check_loss
from fastloss._linear.objective import MAX_ITER, TOL, LinearObjective, Objective
from fastloss._losses import protocol
from fastloss._losses.base import BaseLoss, Loss
from fastloss._losses.families.binary import SigmoidCrossEntropy
from fastloss._losses.families.regression import MSE
from fastloss._losses.families.softmax import SoftmaxCrossEntropy
from fastloss._losses.ordering import is_judged_by_order, order_score
from fastloss._losses.skill import skill_score

with needs_extra("sklearn", "scikit-learn", module="linear_model"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import accuracy_score, r2_score
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        assert_all_finite,
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )

__all__ = ["LinearClassifier", "LinearRegressor"]

_FARTHEST_ORIGIN = 300  # Under half of the exponential's range.


def _is_plain(data: Any) -> bool:
    return type(data) is np.ndarray and data.dtype.kind in "biuf" and data.size > 0


class _FitObjective(LinearObjective):
    _checks_matrix_first = False  # The fit's first pass finds a NaN just as well.


def _hazard_origin(samples: Any, w: NDArray[np.float64]) -> np.float64:
    """0, unless hazards relative to a row of zeros might overflow or vanish, as with years."""
    typical = samples.scores(w, offset=False)[samples.counted].mean()
    return -typical if abs(typical) > _FARTHEST_ORIGIN else np.float64(0)


class _LinearModel(BaseEstimator):
    def __init__(
        self,
        loss: BaseLoss | None = None,
        *,
        l1: ArrayLike = 0.0,
        l2: ArrayLike = 0.0,
        fit_intercept: bool = True,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        warm_start: bool = False,
    ) -> None:
        self.loss = loss
        self.l1 = l1
        self.l2 = l2
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return stored.stamped(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(stored.opened(state, type(self)))

    def _matrix(self, X: Any, *, reset: bool) -> Any:
        # fastloss reads a frame without boxing its columns or making them dense.
        is_frame = tables.library_of(type(X)) in ("pandas", "polars") and len(X.shape) == 2
        # On an array that it would pass, scikit-learn's check is a quarter of a small fit.
        is_plain = _is_plain(X) and X.ndim == 2
        return validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=is_plain or (is_frame and all(X.shape)) or np.ma.is_masked(X),
            accept_sparse=True,
            ensure_all_finite=False,
        )

    def _targets(self, y: Any, weight: Any, *, reset: bool) -> tuple[Any, Any, dict[str, Any]]:
        """The truth, weights and options for the objective. With `reset`, chooses `loss_`."""
        raise NotImplementedError

    def _penalty(self, name: str) -> Any:
        names = getattr(self, "feature_names_in_", None)
        return by_feature(name, getattr(self, name), self.n_features_in_, names)

    def _objective(
        self, X: Any, y: Any, weight: Any, offset: Any, groups: Any, *, reset: bool
    ) -> LinearObjective:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if self.loss is not None:
            check_loss(self.loss, groups, whole_data=True)
            if self.loss.spec.coupling == "groups" and groups is None:
                raise ValueError(
                    f"{type(self.loss).__name__} ranks within groups, so it needs groups=, a label "
                    "for each row"
                )
        X = self._matrix(X, reset=reset)
        given = y
        y, weight, options = self._targets(y, weight, reset=reset)
        if reset:
            self.target_names_in_ = column_names(given)
        self._check_target_names(given)
        return (_FitObjective if reset else LinearObjective)(
            self.loss_,
            X,
            y,
            sample_weight=weight,
            offset=offset,
            groups=groups,
            l2=self._penalty("l2"),
            fit_intercept=self.fit_intercept,
            **options,
        )

    def _check_target_names(self, y: Any) -> None:
        check_names(self.loss_.spec, y, None)
        check_columns("y", y, getattr(self, "target_names_in_", None), "the y of the fit")

    def _keep(self, coef: Any, intercept: Any) -> None:
        self.coef_, self.intercept_ = coef, intercept

    def _kept(self) -> tuple[Any, Any]:
        """As the objective's `unpack` gave them."""
        return self.coef_, self.intercept_

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Minimise the mean loss plus `sum(l1*abs(coef)) + sum(l2*coef^2)/2`.

        `offset` is added to the raw scores, as the logarithm of an exposure is.
        """
        start = self._kept() if self.warm_start and hasattr(self, "coef_") else None
        self.__dict__.pop("coef_", None)  # A fit that fails leaves no model of other data.
        objective = self._objective(X, y, sample_weight, offset, groups, reset=True)
        x0 = None
        if start is not None and start[0].shape == objective.unpack(objective.x0)[0].shape:
            x0 = objective.pack(start[0], start[1] * self.fit_intercept)
        fit, _ = objective._fit(self._penalty("l1"), x0, self.tol, self.max_iter)
        if fit.trouble:
            warnings.warn(fit.trouble, ConvergenceWarning, stacklevel=2)
        self.n_iter_, self.converged_ = max(fit.n_iter, 1), not fit.trouble
        coef, intercept = objective.unpack(fit.x)
        if self.loss_.spec.coupling == "risk_sets" and self.fit_intercept:
            intercept = _hazard_origin(objective._data, fit.x)
        self._keep(coef, intercept)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _scores(self, X: Any, offset: ArrayLike | None) -> NDArray[Any]:
        check_is_fitted(self)
        X, (coef, intercept) = self._matrix(X, reset=False), self._kept()
        layout = Objective(self.loss_, (1, coef.shape[-1]), coef.shape[:-1], 0.0, True)
        return layout.predict(layout.pack(coef, intercept), X, offset=offset)

    def covariance(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        kind: Literal["robust", "model"] = "robust",
    ) -> NDArray[np.float64]:
        """That of `coef_.T.ravel()` and then the intercept, given the data of the fit.

        See `fastloss.LinearObjective.covariance`.
        """
        check_is_fitted(self)
        if np.any(self._penalty("l1")):
            raise ValueError("a fit with an L1 penalty has no such covariance")
        objective = self._objective(X, y, sample_weight, offset, groups, reset=False)
        return objective.covariance(objective.pack(*self._kept()), kind=kind)


class LinearRegressor(RegressorMixin, _LinearModel):
    """A linear model of a number, fitted with `loss`, by default `fastloss.MSE()`.

    `l1` and `l2` are a number or one for each feature, and the intercept is not penalised. `tol`
    and `max_iter` are those of `fastloss.LinearObjective.solve`. After `fit` there are `coef_`,
    `intercept_`, `loss_`, `n_iter_` and `converged_`.

    >>> from fastloss.linear_model import LinearRegressor
    >>> model = LinearRegressor(fastloss.PoissonNLL()).fit([[0], [1], [2]], [1, 2, 4])
    >>> model.predict([[3]]).round(6)
    array([8.])
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        spec = (self.loss if isinstance(self.loss, BaseLoss) else MSE()).spec
        tags.target_tags.multi_output = (
            len(spec.truths) == 1 and not spec.predicts_several and not spec.couples_rows
        )
        tags.target_tags.positive_only = spec.truth_domain in ("positive", "non_negative")
        return tags

    def _targets(self, y: Any, weight: Any, *, reset: bool) -> tuple[Any, Any, dict[str, Any]]:
        if reset:
            self.loss_ = MSE() if self.loss is None else self.loss
        spec = self.loss_.spec
        protocol.refuse_rows_without_classes(self.loss_)
        if spec.per_class or spec.truth_domain == "sign":
            raise ValueError(f"{self.loss_!r} is a loss of classes; use LinearClassifier")
        y = survival_table(spec, y, "y")
        if not (np.ma.is_masked(y) or (_is_plain(y) and np.isfinite(y).all())):
            # A truth of several columns may hold infinity, as a censored time does.
            finite = len(spec.truths) == 1 and weight is None
            y = check_array(y, ensure_2d=False, input_name="y", ensure_all_finite=finite)
        return y, weight, {}

    def predict(self, X: Any, offset: ArrayLike | None = None) -> NDArray[np.float64]:
        """The loss's inverse link of the scores: `(n,)`, or `(n, K)` for K columns or targets."""
        scores = self._scores(X, offset)
        return self.loss_.inverse_link(scores)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> float:
        """R² of `predict`. Of a loss with several columns, the first is judged.

        A survival model's score is its concordance, and a ranking's its mean NDCG over `groups`.
        That of several quantiles is D²: the share of the best constant's loss that they save.
        """
        check_is_fitted(self)
        self._check_target_names(y)
        if is_judged_by_order(self.loss_.spec):
            return order_score(self.loss_.spec, y, self._scores(X, offset), sample_weight, groups)
        predicted, spec = self.predict(X, offset), self.loss_.spec
        if spec.shares_truth:
            return skill_score(self.loss_, y, predicted, sample_weight)
        predicted = predicted[:, 0] if spec.predicts_several else predicted
        y = np.asarray(y)[:, 0] if len(spec.truths) > 1 else y
        return r2_score(y, predicted, sample_weight=sample_weight)


class LinearClassifier(ClassifierMixin, _LinearModel):
    """A linear model of a label, by default with sigmoid or softmax cross-entropy.

    A binary loss on more than two classes fits each against the rest. `class_weight` is a dict by
    label, or "balanced". The other parameters are `LinearRegressor`'s.

    >>> from fastloss.linear_model import LinearClassifier
    >>> model = LinearClassifier().fit([[0], [0], [0], [1], [1], [1]], list("aababb"))
    >>> model.predict([[1]]), model.predict_proba([[1]]).round(3)
    (array(['b'], dtype='<U1'), array([[0.333, 0.667]]))
    """

    classes_: NDArray[Any]

    def __init__(
        self,
        loss: BaseLoss | None = None,
        *,
        l1: ArrayLike = 0.0,
        l2: ArrayLike = 0.0,
        fit_intercept: bool = True,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        warm_start: bool = False,
        class_weight: dict[Any, float] | Literal["balanced"] | None = None,
    ) -> None:
        super().__init__(
            loss,
            l1=l1,
            l2=l2,
            fit_intercept=fit_intercept,
            tol=tol,
            max_iter=max_iter,
            warm_start=warm_start,
        )
        self.class_weight = class_weight

    def _encoded(self, y: Any, *, reset: bool) -> NDArray[Any]:
        if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biu"):
            y = column_or_1d(y, warn=True)
            assert_all_finite(y, input_name="y")
        encoded = encode_groups(y, len(y))
        labels = np.asarray(encoded.keys)
        if not reset:
            if len(unseen := np.setdiff1d(labels, self.classes_)):
                raise ValueError(f"y has labels that the fit did not see: {unseen}")
            return self.classes_.searchsorted(labels)[encoded.codes]
        if labels.dtype.kind not in "biu":
            # Three of each, or scikit-learn would remark that nearly every label is unique.
            check_classification_targets(labels.repeat(3))
        if len(labels) < 2:
            raise ValueError(f"y must have two classes or more, but it has one class: {labels}")
        self.classes_ = labels
        return encoded.codes

    def _targets(self, y: Any, weight: Any, *, reset: bool) -> tuple[Any, Any, dict[str, Any]]:
        codes = self._encoded(y, reset=reset)
        count = len(self.classes_)
        if reset:
            default = SigmoidCrossEntropy if count == 2 else SoftmaxCrossEntropy
            self.loss_ = default() if self.loss is None else self.loss
        spec = self.loss_.spec
        single = len(spec.predictions) == len(spec.truths) == 1 and not spec.couples_rows
        if not single or spec.predicts == "probability" or spec.links == ("log",):
            raise ValueError(
                f"a classifier needs a loss of logits or margins, such as SigmoidCrossEntropy, "
                f"SoftmaxCrossEntropy or Hinge; got {self.loss_!r}"
            )
        renumbered = self.classes_.tolist() != list(range(count))
        if renumbered and getattr(self.loss_, "ignore_index", None) is not None:
            raise ValueError(
                "a classifier renumbers the labels, so ignore_index would name another class; "
                "give those rows a sample_weight of 0"
            )
        if self.class_weight is not None:
            weight = self._class_weighted(codes, weight)
        if spec.per_class:
            return codes, weight, {"n_classes": count}
        truth = codes if count == 2 else codes[:, None] == np.arange(count)
        return truth.astype(np.float64) if spec.links == ("logit",) else 2.0 * truth - 1, weight, {}

    def _class_weighted(self, codes: NDArray[np.intp], weight: Any) -> NDArray[np.float64]:
        weight = np.ones(len(codes)) if weight is None else weight
        weight = (
            column_or_1d(weight, dtype=np.float64)
            if np.ndim(weight)
            else np.full(len(codes), weight)
        )
        check_consistent_length(codes, weight)
        totals = np.bincount(codes, weight, len(self.classes_))
        by_class = self.class_weight
        factors = compute_class_weight(
            dict(by_class) if hasattr(by_class, "keys") else by_class,  # type: ignore[arg-type]
            classes=self.classes_,
            y=self.classes_,
        )
        if isinstance(by_class, str):
            factors = totals.mean() / np.where(totals > 0, totals, np.inf)
        return weight * factors[codes]

    def _penalty(self, name: str) -> Any:
        # The objective is a mean over the outputs too, and each should be fitted as if alone.
        against_rest = len(self.classes_) > 2 and not self.loss_.spec.per_class
        return super()._penalty(name) / (len(self.classes_) if against_rest else 1)

    def _keep(self, coef: Any, intercept: Any) -> None:
        self.coef_, self.intercept_ = np.atleast_2d(coef), np.atleast_1d(intercept)

    def _kept(self) -> tuple[Any, Any]:
        return (self.coef_[0], self.intercept_[0]) if len(self.coef_) == 1 else super()._kept()

    def decision_function(self, X: Any, offset: ArrayLike | None = None) -> NDArray[np.float64]:
        """The raw scores: `(n,)`, in favour of the second of two classes, or `(n, classes)`."""
        scores = self._scores(X, offset)
        return scores[:, 1] - scores[:, 0] if scores.shape[1:] == (2,) else scores

    def predict(self, X: Any, offset: ArrayLike | None = None) -> NDArray[Any]:
        """The label with the highest score."""
        scores = self.decision_function(X, offset)
        if np.isnan(scores).any():
            raise ValueError("a row of X or offset is masked or NaN, and so has no label")
        return self.classes_[
            scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)
        ]

    def _has_probabilities(self) -> bool:
        loss = getattr(self, "loss_", self.loss)
        return not isinstance(loss, Loss) or loss.spec.links != ("identity",)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, offset: ArrayLike | None = None) -> NDArray[np.float64]:
        """A column for each of `classes_`. A loss of margins, such as a hinge, has none."""
        scores = self._scores(X, offset)
        if scores.ndim == 1:
            scores = np.column_stack([-scores, scores])
        elif not self.loss_.spec.per_class:
            return special.softmax(-np.logaddexp(0, -scores), axis=1)
        return self.loss_.inverse_link(scores)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any, offset: ArrayLike | None = None) -> NDArray[np.float64]:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, offset))

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """The accuracy of `predict`."""
        return accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight)

"""What a loss declares about itself. Consumers read this, and never ask which loss they have."""

from collections.abc import Hashable
from typing import Literal, NamedTuple, TypeAlias

Link: TypeAlias = Literal["identity", "log", "logit", "softmax"]
Domain: TypeAlias = Literal["real", "non_negative", "positive", "probability", "sign", "class"]


class Spec(NamedTuple):
    # The columns' names. With more than one, an array holds them along its last axis.
    truths: tuple[str, ...] = ("y_true",)
    predictions: tuple[str, ...] = ("y_pred",)
    # For each prediction: the function that takes what a user means by it to the raw score.
    links: tuple[Link, ...] = ("identity",)
    # What the first prediction is: in the truth's unit, the logarithm of that, bounded, or none.
    predicts: Literal["target", "log_mean", "probability", "score"] = "score"
    truth_domain: Domain = "real"
    # Where a sample is a row of classes, their axis.
    class_axis: int | None = None
    # What such a row holds: "classes", whose truth is an index or a distribution; "rivals", whose
    # truth is an index; the "members" of an ensemble for one number; or a vector's "coordinates".
    row_holds: Literal["classes", "rivals", "members", "coordinates"] = "classes"
    # The call is not of one truth and one prediction: it takes lengths, or several embeddings.
    own_call: bool = False
    # The shape to which the array parameters broadcast, against the samples' last axes.
    parameter_shape: tuple[int, ...] = ()
    # The names that an array parameter came with, along the samples' last axis.
    parameter_columns: tuple[Hashable, ...] | None = None
    # The samples along the last axis, such as a row's quantiles, share one truth, which lacks it.
    shares_truth: bool = False
    # The truth and the prediction count only through their difference.
    of_residual: bool = False
    # "total": the loss is a function of the mean of a per-sample loss; see `protocol.finish`.
    # The others compare rows: within "groups" that are the samples, within the "risk_sets" of
    # strata, or through the sums of an "overlap". Their consumers work through `bind`.
    coupling: Literal["none", "total", "groups", "risk_sets", "overlap"] = "none"
    # Adding one number to every score changes nothing, so no constant is better than another.
    ignores_shift: bool = False
    # The truth is censored times, and the first prediction rises with the "risk" or the "time".
    survival: Literal["no", "risk", "time"] = "no"
    smooth: bool = True  # The gradient is continuous.
    convex: bool = True
    # A negative log-likelihood, so its values have no unit. If its dispersion is "free", the
    # loss leaves that out, and its Hessian is the information only up to a factor.
    likelihood: Literal["no", "complete", "free"] = "no"

    @property
    def per_class(self) -> bool:
        return self.class_axis is not None

    @property
    def predicts_several(self) -> bool:
        """Whether one target has several predictions: columns, or samples that share it."""
        return len(self.predictions) > 1 or self.shares_truth

    @property
    def couples_rows(self) -> bool:
        """Whether a row's gradient needs other rows, so that none may be cut off or picked out."""
        return self.coupling not in ("none", "total")


class Pairing(NamedTuple):
    """How a call's arrays line up. Each has at most one axis of classes or columns, or -1.

    An array's other axes are the samples' leading axes: those of length 1, and those it lacks,
    repeat it. It may have one more at the end, of length 1.
    """

    samples: tuple[int, ...]
    labelled: bool  # The truth is class indices.
    pred_axis: int
    truth_axis: int
    weight_axis: int

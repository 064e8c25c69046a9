"""Divergences between two rows of logits, and the entropy of one."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastloss import special
from fastloss._core.inputs import as_array
from fastloss._core.spec import Spec
from fastloss._kernels.driver.kernel import Kernel, kernel_for
from fastloss._losses import parameters
from fastloss._losses.base import Array, Loss, Reduction
from fastloss._losses.families.without_truth import LossWithoutTruth
from fastloss._losses.targets import read_targets

Divergence: TypeAlias = Literal["forward", "reverse", "js"]
Doubles: TypeAlias = NDArray[np.float64]

_KERNELS = "losses.distillation_kernels"
_FORMULAS = {"forward": "forward_kl", "reverse": "reverse_kl", "js": "jensen_shannon"}
_MOST_NEWTON_STEPS = 100


def distillation(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    temperature: float = 1.0,
    divergence: Divergence = "forward",
    axis: int = -1,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """`T^2` times a divergence of `p = softmax(y_true/T)` and `q = softmax(y_pred/T)`.

    `y_true` is the teacher's logits, `y_pred` the student's, and `T` the temperature. `"forward"`
    is `KL(p, q) = sum(p*log(p/q))`, `"reverse"` is `KL(q, p)`, and `"js"` is Jensen-Shannon's
    `(KL(p, m) + KL(q, m))/2` at `m = (p + q)/2`. A class at `-inf` in both is left out.

    >>> fastloss.distillation([[0.0, 0.0, -np.inf]], [[1e-9, 0.0, -np.inf]], reduction="none")
    array([1.25e-19])
    """
    kernel = kernel_for(Distillation, temperature, divergence, axis)
    return kernel.evaluate(y_true, y_pred, sample_weight, reduction, return_grad, out)


class Distillation(Loss):
    """`distillation` as an object."""

    temperature: float
    divergence: Divergence
    axis: int

    def __init__(
        self, *, temperature: float = 1.0, divergence: Divergence = "forward", axis: int = -1
    ) -> None:
        temperature = parameters.between("temperature", temperature, 1e-9, 1e9)
        if not isinstance(divergence, str) or divergence not in _FORMULAS:
            raise ValueError(f"divergence must be 'forward', 'reverse' or 'js', got {divergence!r}")
        axis = parameters.integer("axis", axis)
        spec = Spec(links=("softmax",), class_axis=axis, convex=divergence == "forward")
        kernel = Kernel(spec, _KERNELS, _FORMULAS[divergence], {"temperature": temperature})
        self._define(kernel, temperature=temperature, divergence=str(divergence), axis=axis)

    def best_constant(
        self,
        y_true: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        n_classes: int | None = None,
    ) -> Array:
        """The student's logits of least loss: log-probabilities, times the temperature."""
        teacher, shares = self._weighted_rows(y_true, sample_weight)
        if n_classes not in (None, teacher.shape[1]):
            raise ValueError(f"n_classes is {n_classes}, but y_true has {teacher.shape[1]} classes")
        log_p = special.log_softmax(teacher / self.temperature, axis=1)
        with np.errstate(all="ignore"):
            if self.divergence == "reverse":
                log_q = np.sum(shares * log_p, axis=0)
                if np.all(log_q == -np.inf):  # Every student's loss is infinite.
                    log_q = np.zeros_like(log_q)
            else:
                log_q = special.logsumexp(log_p + np.log(shares), axis=0)
            if self.divergence == "js" and (present := log_q > -np.inf).any():
                log_q[present] = _jensen_shannon_centre(log_p[:, present], shares, log_q[present])
        return self.temperature * special.log_softmax(log_q)

    def _weighted_rows(
        self, y_true: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Doubles, Doubles]:
        """The teacher's rows that count, and a column with each one's share of the weight."""
        given = as_array(y_true, "y_true")
        targets, mass = read_targets(self, given, sample_weight, given.shape, copy=False)
        if not mass:
            raise ValueError("best_constant needs at least one sample that is not skipped")
        targets = targets.take(targets.counted())
        weight = np.ones(len(targets.truth)) if targets.weight is None else targets.weight
        return targets.truth.astype(np.float64), (weight / mass).astype(np.float64)[:, None]


def _jensen_shannon_centre(log_p: Doubles, shares: Doubles, log_q: Doubles) -> Doubles:
    """Newton's method: at the minimum, the mean of `log(q/(p + q))` is the same for all classes."""
    for _ in range(_MOST_NEWTON_STEPS):
        levels = np.sum(shares * special.log_expit(log_q - log_p), axis=0)
        slopes = np.sum(shares * special.expit(log_p - log_q), axis=0)
        # The common level at which, to first order, the step leaves the sum of q at 1.
        level = np.average(levels, weights=np.exp(log_q) / slopes)
        step = (level - levels) / slopes
        log_q = special.log_softmax(log_q + step)
        if np.all(np.abs(step) < 1e-9 * (1 - log_q)):
            break
    return log_q


def softmax_entropy(
    logits: ArrayLike,
    *,
    axis: int = -1,
    sample_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    return_grad: bool = False,
    out: Array | None = None,
) -> Any:
    """`-sum(p*log(p))` at `p = softmax(logits)`. A class at `-inf` is left out.

    >>> fastloss.softmax_entropy([[0.0, 0.0], [-np.inf, 3.0]], reduction="none")
    array([0.69314718, 0.        ])
    """
    kernel = kernel_for(SoftmaxEntropy, axis)
    return kernel.evaluate(None, logits, sample_weight, reduction, return_grad, out)


class SoftmaxEntropy(LossWithoutTruth):
    """`softmax_entropy` as an object."""

    axis: int

    def __init__(self, *, axis: int = -1) -> None:
        axis = parameters.integer("axis", axis)
        spec = Spec(
            truths=(), predictions=("logits",), links=("softmax",), class_axis=axis, convex=False
        )
        self._define(Kernel(spec, _KERNELS, "softmax_entropy", {"temperature": 1.0}), axis=axis)

"""Losses of one or two softmaxes, by their textbook formulas on decimals with digits to spare."""

import functools
import math
from collections.abc import Callable
from decimal import Decimal, localcontext
from typing import Any

from ._decimals import exp, log
from ._samples import Call, require, rowwise

Row = list[float]
Logits = tuple[float, ...]
Decimals = list[Decimal]
# From two log-probabilities, the teacher's and the student's: a class's term, and q times that
# term's derivative in the student's probability q.
Term = Callable[[Decimal, Decimal], tuple[Decimal, Decimal]]

_ZERO, _INFINITY = Decimal(0), Decimal("Infinity")


def _log_softmax(z: Logits, temperature: float) -> Decimals:
    peak = max(z)
    gaps = [_ZERO if x == peak else (Decimal(x) - Decimal(peak)) / Decimal(temperature) for x in z]
    log_total = log(sum((exp(gap) for gap in gaps), _ZERO))
    return [gap - log_total for gap in gaps]


def _relative_entropy(log_a: Decimal, log_b: Decimal) -> Decimal:
    """`a*log(a/b)`"""
    if log_a == -_INFINITY:
        return _ZERO
    return _INFINITY if log_b == -_INFINITY else exp(log_a) * (log_a - log_b)


def _forward(log_p: Decimal, log_q: Decimal) -> tuple[Decimal, Decimal]:
    return _relative_entropy(log_p, log_q), -exp(log_p)


def _reverse(log_p: Decimal, log_q: Decimal) -> tuple[Decimal, Decimal]:
    term = _relative_entropy(log_q, log_p)
    return term, term


def _jensen_shannon(log_p: Decimal, log_q: Decimal) -> tuple[Decimal, Decimal]:
    middle = (exp(log_p) + exp(log_q)) / 2
    if not middle:
        return _ZERO, _ZERO
    log_middle = log(middle)
    of_student = _relative_entropy(log_q, log_middle) / 2
    return _relative_entropy(log_p, log_middle) / 2 + of_student, of_student


def _entropy(_: Decimal, log_q: Decimal) -> tuple[Decimal, Decimal]:
    term = -_relative_entropy(log_q, _ZERO)
    return term, term


@functools.lru_cache(maxsize=256)  # Decimals are slow, and a row is often asked for again.
def _of_row(term: Term, teacher: Logits, student: Logits, temperature: float) -> tuple[float, Row]:
    if any(map(math.isnan, teacher + student)) or -math.inf in (max(teacher), max(student)):
        return math.nan, [math.nan] * len(student)
    # The later tries are for rows so alike, or so confident, that the digits all cancel.
    for digits in (50, 100, 370):
        with localcontext() as context:
            context.prec = digits
            log_q = _log_softmax(student, temperature)
            log_p = log_q if teacher == student else _log_softmax(teacher, temperature)
            terms, slopes = zip(*map(term, log_p, log_q), strict=True)
            loss, slope = sum(terms, _ZERO), sum(slopes, _ZERO)
            if slope == _INFINITY:
                pairs = zip(slopes, log_q, strict=True)
                return math.inf, [
                    math.inf if a == _INFINITY else 0.0 if x == -_INFINITY else -math.inf
                    for a, x in pairs
                ]
            grad = [a - slope * exp(x) for a, x in zip(slopes, log_q, strict=True)]
        least = min(loss, abs(grad[student.index(max(student))]))
        if least > 10.0 ** (30 - digits) * max(1, abs(float(slope))):
            break
    scale = Decimal(temperature)
    return float(max(loss, _ZERO) * scale * scale), [float(x * scale) for x in grad]


def distillation(
    y_true: Any,
    y_pred: Any,
    *,
    temperature: float = 1.0,
    divergence: str = "forward",
    axis: int = -1,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`T^2` times `KL(p, q)`, `KL(q, p)` or Jensen-Shannon's divergence of the two softmaxes."""
    terms = {"forward": _forward, "reverse": _reverse, "js": _jensen_shannon}
    require(1e-9 <= temperature <= 1e9, f"temperature is {temperature}")
    require(divergence in terms, f"divergence is {divergence!r}")

    def formula(teacher: Row, student: Row) -> tuple[float, Row]:
        return _of_row(terms[divergence], tuple(teacher), tuple(student), temperature)

    call = Call(sample_weight, reduction, return_grad, out)
    return rowwise(formula, y_true, y_pred, call, axis, on_logits=True, truth_is_logits=True)


def softmax_entropy(
    logits: Any,
    *,
    axis: int = -1,
    sample_weight: Any = None,
    reduction: str = "mean",
    return_grad: bool = False,
    out: Any = None,
) -> Any:
    """`-sum(p*log(p))` at `p = softmax(logits)`."""

    def formula(_: Row, z: Row) -> tuple[float, Row]:
        return _of_row(_entropy, tuple(z), tuple(z), 1.0)

    return rowwise(formula, 0, logits, Call(sample_weight, reduction, return_grad, out), axis)

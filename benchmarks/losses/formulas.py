"""Each loss with hand-derived derivatives, written once for NumPy, PyTorch and JAX.

`xp` is an `ArrayLibrary`. Results are deferred, so an eager library computes only what a case asks
for. Unlike fastloss, these check no input and guard no corner that the benchmark's data avoids.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.losses.task import ON_CLASSES, Task


class Terms(NamedTuple):
    """Per sample, before weights."""

    value: Callable
    grad: Callable
    hess: Callable | None = None
    hessp: Callable | None = None  # only where the Hessian is not diagonal


def mse(xp, y, z):
    r = z - y
    return Terms(lambda: r * r, lambda: 2 * r, lambda: xp.full_like(r, 2))


def mae(xp, y, z):
    r = z - y
    return Terms(lambda: abs(r), lambda: xp.sign(r), lambda: xp.zeros_like(r))


def huber(xp, y, z, delta=1.0):
    r = z - y
    slope = xp.clip(r, -delta, delta)
    return Terms(lambda: slope * (r - 0.5 * slope), lambda: slope, lambda: xp.cast(slope == r, r))


def pseudo_huber(xp, y, z):
    r = z - y
    root = xp.sqrt(1 + r * r)
    return Terms(lambda: root - 1, lambda: r / root, lambda: 1 / (root * root * root))


def log_cosh(xp, y, z):
    r = z - y
    size = abs(r)
    e = xp.exp(-2 * size)
    return Terms(
        lambda: size + xp.log1p(e) - math.log(2),
        lambda: xp.copysign((1 - e) / (1 + e), r),
        lambda: 4 * e / (1 + e) ** 2,
    )


def pinball(xp, y, z, quantile=0.5):
    r = z - y
    slope = 0.5 * xp.sign(r) + (0.5 - quantile)
    return Terms(lambda: slope * r, lambda: slope * abs(xp.sign(r)), lambda: xp.zeros_like(r))


def poisson_nll(xp, y, z):
    mean = xp.exp(z)
    return Terms(lambda: mean - y * z, lambda: mean - y, lambda: mean)


def gamma_nll(xp, y, z):
    ratio = y * xp.exp(-z)
    return Terms(lambda: z + ratio, lambda: 1 - ratio, lambda: ratio)


def tweedie_nll(xp, y, z, power=1.5):
    a, b = 2 - power, 1 - power
    first, second = xp.exp(a * z), y * xp.exp(b * z)
    return Terms(
        lambda: first * (1 / a) - second * (1 / b),
        lambda: first - second,
        lambda: a * first - b * second,
    )


def gaussian_nll(xp, y, mean, log_var):
    r = mean - y
    slope = r * xp.exp(-log_var)
    square = r * slope
    return Terms(
        lambda: 0.5 * (math.log(2 * math.pi) + log_var + square),
        lambda: (slope, 0.5 - 0.5 * square),
    )


def binary_cross_entropy(xp, y, given, eps=0.0):
    p = xp.clip(given, eps, 1 - eps) if eps else given
    q = 1 - p

    def grad():
        slope = (p - y) / (p * q)
        return slope * (p == given) if eps else slope

    return Terms(
        lambda: (y - 1) * xp.log(q) - y * xp.log(p), grad, lambda: y / (p * p) + (1 - y) / (q * q)
    )


def _softplus_and_sigmoid(xp, z):
    e = xp.exp(-abs(z))
    return lambda: xp.clip(z, 0, None) + xp.log1p(e), lambda: xp.sigmoid(z, e)


def sigmoid_cross_entropy(xp, y, z, pos_weight=None, label_smoothing=0.0):
    softplus, sigmoid = _softplus_and_sigmoid(xp, z)
    if label_smoothing:
        y = (1 - label_smoothing) * y + label_smoothing / 2
    if pos_weight is not None:
        positive = pos_weight * y
        total = positive + 1 - y
        return Terms(
            lambda: total * softplus() - positive * z, lambda: total * sigmoid() - positive
        )
    sigmoid = _once(sigmoid)
    return Terms(
        lambda: softplus() - y * z, lambda: sigmoid() - y, lambda: sigmoid() * (1 - sigmoid())
    )


def sigmoid_focal(xp, y, z, gamma=2.0, alpha=None):
    softplus, sigmoid = _softplus_and_sigmoid(xp, z)
    p, entropy, sign = sigmoid(), softplus() - y * z, 1 - 2 * y
    miss = y + sign * p
    lower = miss ** (gamma - 1)
    if alpha is not None:
        lower = lower * (alpha * y + (1 - alpha) * (1 - y))

    def hess():
        spread = p * (1 - p)
        bend = (gamma - 1) * sign * spread * entropy / miss + (1 - 2 * p) * entropy + 2 * (p - y)
        return lower * spread * (gamma * sign * bend + miss)

    return Terms(
        lambda: lower * miss * entropy,
        lambda: lower * (gamma * sign * p * (1 - p) * entropy + miss * (p - y)),
        hess,
    )


def hinge(xp, y, z):
    sign = 1 - 2 * y
    gap = xp.clip(1 + sign * z, 0, None)
    return Terms(lambda: gap, lambda: sign * (gap > 0), lambda: xp.zeros_like(z))


def squared_hinge(xp, y, z):
    sign = 1 - 2 * y
    gap = xp.clip(1 + sign * z, 0, None)
    return Terms(lambda: gap * gap, lambda: 2 * sign * gap, lambda: 2 * xp.cast(gap > 0, z))


# Class losses keep the class axis, with length 1, in their labels and their values.


def _softmax_parts(xp, z, axis):
    top = xp.amax(z, axis=axis, keepdims=True)
    e = xp.exp(z - top)
    total = xp.sum(e, axis=axis, keepdims=True)
    return top + xp.log(total), _once(lambda: e * (1 / total))


def softmax_cross_entropy(xp, y, z, axis=-1, label_smoothing=0.0, z_loss=0.0):
    log_total, p = _softmax_parts(xp, z, axis)
    indices = y.dtype != z.dtype

    def value():
        true = xp.pick(z, y, axis) if indices else xp.sum(y * z, axis=axis, keepdims=True)
        if label_smoothing:
            true = true + label_smoothing * (xp.mean(z, axis=axis, keepdims=True) - true)
        return log_total - true + z_loss * log_total**2 if z_loss else log_total - true

    def grad():
        slope = p() * (1 + 2 * z_loss * log_total) if z_loss else p()
        target = xp.one_hot(y, z, axis) if indices else y
        if label_smoothing:
            target = (1 - label_smoothing) * target + label_smoothing / z.shape[axis]
        return slope - target

    return Terms(
        value,
        grad,
        lambda: p() * (1 - p()),
        lambda v: p() * (v - xp.sum(p() * v, axis=axis, keepdims=True)),
    )


def softmax_focal(xp, y, z, gamma=2.0):
    log_total, p = _softmax_parts(xp, z, -1)
    log_true = xp.pick(z, y, -1) - log_total
    true = xp.exp(log_true)
    miss = 1 - true
    lower = miss ** (gamma - 1)
    # The derivatives are taken through log_true.
    slope = lower * (gamma * true * log_true - miss)
    inner = _once(lambda: xp.one_hot(y, z, -1) - p())

    def hess():
        bend = gamma * lower * true * (log_true + 2 - (gamma - 1) * true * log_true / miss)
        return bend * inner() ** 2 - slope * p() * (1 - p())

    return Terms(lambda: -lower * miss * log_true, lambda: slope * inner(), hess)


def categorical_cross_entropy(xp, y, p, eps=0.0):
    if y.dtype == p.dtype:
        return Terms(lambda: -xp.sum(y * xp.log(p), axis=-1, keepdims=True), lambda: -y / p)
    given = xp.pick(p, y, -1)
    true = xp.clip(given, eps, None) if eps else given
    slope = _once(lambda: xp.one_hot(y, p, -1) * (xp.cast(true == given, p) / -true))
    return Terms(lambda: -xp.log(true), slope, lambda: slope() / -true)


def kl_divergence(xp, y, p):
    ratio = y / p
    return Terms(
        lambda: xp.sum(y * xp.log(ratio), axis=-1, keepdims=True), lambda: -ratio, lambda: ratio / p
    )


def softmax_kl_divergence(xp, y, z):
    log_total, p = _softmax_parts(xp, z, -1)
    return Terms(
        lambda: xp.sum(y * (xp.log(y) - z), axis=-1, keepdims=True) + log_total,
        lambda: p() - y,
        lambda: p() * (1 - p()),
    )


def entropy(xp, p):
    log = _once(lambda: xp.log(p))
    return Terms(
        lambda: -xp.sum(p * log(), axis=-1, keepdims=True), lambda: -1 - log(), lambda: -1 / p
    )


def distillation(xp, teacher, student, temperature=1.0, divergence="forward"):
    if temperature != 1:
        teacher, student = teacher * (1 / temperature), student * (1 / temperature)
    (log_total_p, p), (log_total_q, q) = (_softmax_parts(xp, z, -1) for z in (teacher, student))
    log_p, log_q = teacher - log_total_p, student - log_total_q

    def kl(a, log_ratio):
        return xp.sum(a * log_ratio, axis=-1, keepdims=True)

    if divergence == "forward":
        return Terms(
            lambda: temperature**2 * kl(p(), log_p - log_q),
            lambda: temperature * (q() - p()),
            lambda: q() * (1 - q()),
        )
    log_other = log_p if divergence == "reverse" else xp.log(0.5 * (p() + q()))
    log_ratio = log_q - log_other
    of_student, share = kl(q(), log_ratio), 1.0 if divergence == "reverse" else 0.5

    def value():
        both = of_student if divergence == "reverse" else of_student + kl(p(), log_p - log_other)
        return share * temperature**2 * both

    return Terms(value, lambda: share * temperature * q() * (log_ratio - of_student))


def softmax_entropy(xp, z):
    log_total, p = _softmax_parts(xp, z, -1)
    surprisal = log_total - z
    value = xp.sum(p() * surprisal, axis=-1, keepdims=True)
    grad = _once(lambda: p() * (surprisal - value))
    return Terms(lambda: value, grad, lambda: grad() * (1 - 2 * p()) - p() * (1 - p()))


def _once(compute: Callable) -> Callable:
    """functools.cache, in a form that torch.compile can trace."""
    kept = []

    def get():
        if not kept:
            kept.append(compute())
        return kept[0]

    return get


def solution(xp: Any, task: Task) -> Callable:
    """The function of the task's data that returns what fastloss returns."""
    mode, axis, weighted = task.mode, task.axis, task.weights is not None
    root, on_classes = task.loss == "rmse", task.loss in ON_CLASSES
    formula = mse if root else globals()[task.loss]
    options = dict(task.options)
    ignore_index = options.pop("ignore_index", None)
    class_weight = options.pop("class_weight", None)
    if class_weight is not None:
        class_weight = xp.asarray(class_weight)
    if hasattr(options.get("pos_weight"), "shape"):
        options["pos_weight"] = xp.asarray(options["pos_weight"])

    def solve(*data):
        arrays = list(data)
        w = arrays.pop() if weighted else None
        v = arrays.pop() if mode == "hessp" else None
        y, pred = arrays[0], arrays[-1]
        if y.ndim < pred.ndim:
            if ignore_index is not None:
                w = y != ignore_index
                y = y * w
            if class_weight is not None:
                w = class_weight[y]
            arrays[0] = xp.labels(y, axis)
        else:
            arrays[0] = xp.cast(y, pred)
        terms = formula(xp, *arrays, **options)
        if mode == "unreduced":
            return terms.value().squeeze(axis) if on_classes else terms.value()

        if w is None:
            scale = (pred.shape[axis] if on_classes else 1) / math.prod(list(pred.shape))
        else:
            w = xp.cast(xp.expand_dims(w, axis) if on_classes else w, pred)
            scale = w * (1 / w.sum())
        if mode == "hessp":
            return (terms.hess() * v if terms.hessp is None else terms.hessp(v)) * scale
        if mode == "hess":
            return terms.grad() * scale, terms.hess() * scale
        # The gradient comes first: only in this order can Inductor fuse it with the sum.
        if mode == "grad" and not root:
            grad = terms.grad()
            grad = (grad[0] * scale, grad[1] * scale) if type(grad) is tuple else grad * scale
        value = terms.value().sum() * scale if w is None else (terms.value() * scale).sum()
        if root:
            value = xp.sqrt(value)
            return value if mode == "value" else (value, terms.grad() * (scale / (2 * value)))
        return value if mode == "value" else (value, grad)

    return solve

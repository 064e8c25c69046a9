"""The losses that each library ships, and NumPy tuned by hand for the four core losses."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.losses.task import Task


def _mse(y, z):
    r = z - y
    value = r @ r / r.size
    r *= 2 / r.size
    return value, r


def _huber(y, z):
    r = z - y
    slope = r.clip(-1, 1)
    flat = slope.ravel("K")
    value = (flat @ r.ravel("K") - 0.5 * (flat @ flat)) / r.size
    slope *= 1 / r.size
    return value, slope


def _sigmoid_cross_entropy(y, z):
    work = np.abs(z)
    total = 0.5 * (work.sum() + z.sum()) - y @ z
    np.exp(np.negative(work, out=work), out=work)
    total += np.log1p(work, out=work).sum()
    np.exp(np.negative(z, out=work), out=work)
    work += 1
    np.reciprocal(work, out=work)
    work -= y
    work *= 1 / z.size
    return total / z.size, work


def _softmax_cross_entropy(y, z):
    n = len(z)
    true = np.arange(n), y
    work = z - z.max(axis=1, keepdims=True)
    picked = work[true].sum()
    # A matrix product sums short rows faster than a reduction does.
    total = np.exp(work, out=work) @ np.ones(z.shape[1], z.dtype)
    work *= (1 / n / total)[:, None]
    work[true] -= 1 / n
    return (np.log(total).sum() - picked) / n, work


TUNED_NUMPY = {
    "mse": _mse,
    "huber": _huber,
    "sigmoid_cross_entropy": _sigmoid_cross_entropy,
    "softmax_cross_entropy": _softmax_cross_entropy,
}


def tuned_numpy(task: Task) -> Callable | None:
    plain = task == Task(task.loss, layout=task.layout, values=task.values)
    return TUNED_NUMPY.get(task.loss) if plain else None


def torch_loss(task: Task) -> Callable | None:
    """From torch.nn.functional, as a function of (pred, y, reduction=)."""
    import torch
    from torch.nn import functional

    if task.weights or task.mode in ("hess", "hessp"):
        return None
    options = dict(task.options)
    if task.loss == "softmax_cross_entropy" and "z_loss" not in options:
        if "class_weight" in options:
            options["weight"] = torch.from_numpy(options.pop("class_weight"))
        flatten = options.pop("axis", -1) == -1

        def cross_entropy(z, y, reduction):
            if flatten and z.ndim > 2:
                z, y = z.flatten(0, -2), y.flatten()
            y = y if y.is_floating_point() else y.long()
            return functional.cross_entropy(z, y, reduction=reduction, **options)

        return cross_entropy
    if "pos_weight" in options:
        options["pos_weight"] = torch.as_tensor(options["pos_weight"])
    function = {
        "mse": functional.mse_loss,
        "mae": functional.l1_loss,
        "huber": functional.huber_loss,
        "poisson_nll": functional.poisson_nll_loss,
        "binary_cross_entropy": functional.binary_cross_entropy,
        "sigmoid_cross_entropy": functional.binary_cross_entropy_with_logits,
    }.get(task.loss)
    if function is None or options.keys() & {"eps", "label_smoothing"}:
        return None
    return lambda z, y, reduction: function(z, y.to(z.dtype), reduction=reduction, **options)


def optax_loss(task: Task) -> Callable | None:
    """Per sample, as a function of (pred, y)."""
    from optax import losses

    if task != Task(task.loss, values=task.values):
        return None
    return {
        "huber": losses.huber_loss,
        "log_cosh": losses.log_cosh,
        "sigmoid_cross_entropy": losses.sigmoid_binary_cross_entropy,
        "softmax_cross_entropy": losses.softmax_cross_entropy_with_integer_labels,
    }.get(task.loss)


_SKLEARN_CLASSES = {
    "mse": "HalfSquaredError",
    "mae": "AbsoluteError",
    "huber": "HuberLoss",
    "pinball": "PinballLoss",
    "poisson_nll": "HalfPoissonLoss",
    "gamma_nll": "HalfGammaLoss",
    "tweedie_nll": "HalfTweedieLoss",
    "sigmoid_cross_entropy": "HalfBinomialLoss",
    "softmax_cross_entropy": "HalfMultinomialLoss",
}


def sklearn_has(task: Task) -> bool:
    return (
        task.loss in _SKLEARN_CLASSES
        and task.options.keys() <= {"delta", "quantile", "power"}
        and task.mode != "hessp"
        # Its Hessian of these two is a stand-in.
        and not (task.mode == "hess" and task.loss in ("mae", "pinball"))
        and not (task.loss == "softmax_cross_entropy" and task.truth in ("one-hot", "soft"))
    )


def sklearn_solution(task: Task, threads: int) -> Callable:
    from sklearn._loss import loss as classes

    options = {"delta": 1.0} if task.loss == "huber" else {}
    loss = getattr(classes, _SKLEARN_CLASSES[task.loss])(**{**options, **task.options})
    method = {"grad": loss.loss_gradient, "hess": loss.gradient_hessian}.get(task.mode, loss.loss)
    method = partial(method, n_threads=threads)
    factor = 2 if task.loss == "mse" else 1

    def solve(y, z, w=None):
        # It takes only contiguous vectors of one dtype.
        y = np.ascontiguousarray(y, z.dtype)
        z = np.ascontiguousarray(z) if z.ndim == 1 else z
        w = None if w is None else np.ascontiguousarray(w, z.dtype)
        result = method(y, z, w)
        if task.mode == "unreduced":
            return result if factor == 1 else np.multiply(result, factor, out=result)
        scale = factor / (len(z) if w is None else w.sum())
        if task.mode == "value":
            return result.sum() * scale
        first, second = result
        second *= scale
        if task.mode == "hess":
            return np.multiply(first, scale, out=first), second
        return first.sum() * scale, second

    return solve

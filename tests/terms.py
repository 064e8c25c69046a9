"""The larger term of each formula that cancels, against which its error is measured.

Each function takes the loss's arguments (long double, class truth as distributions) and returns
that size for the value and for each gradient. It is 0 where the result itself is the measure.
"""

import numpy as np


def none(*args, **options):
    return 0, 0


def _is_soft(y):
    return (y > 0) & (y < 1)


def _row_is_soft(y):
    return np.count_nonzero(y, axis=-1, keepdims=True) > 1


def _sigmoid(z):
    return 1 / (1 + np.exp(-z))


def _log_softmax(z):
    gaps = z - z.max(-1, keepdims=True)
    return gaps - np.log(np.exp(gaps).sum(-1, keepdims=True))


def _xlogy(x, y):
    return np.where(x == 0, 0, x * np.log(y))


def tweedie(y, z, power=1.5):
    a, b = 2 - power, 1 - power
    mean_term, y_term = np.exp(a * z), np.where(y == 0, 0, abs(y) * np.exp(b * z))
    first, second = mean_term / a if a else z, y_term / b if b else y * z
    return np.maximum(abs(first), abs(second)), np.maximum(mean_term, y_term)


def gaussian(y, mean, log_var):
    return np.maximum(abs(log_var), np.log(2 * np.pi)) / 2, 0, 0.5


def binary(y, p, eps=0.0):
    return 0, np.where(_is_soft(y), np.maximum(y / p, (1 - y) / (1 - p)), 0)


def sigmoid(y, z, pos_weight=1.0, label_smoothing=0.0):
    y = (1 - label_smoothing) * y + label_smoothing / 2
    larger = np.maximum((pos_weight * y + 1 - y) * _sigmoid(z), pos_weight * y)
    return 0, np.where(_is_soft(y), larger, 0)


def _miss(y, z):
    return y * _sigmoid(-z) + (1 - y) * _sigmoid(z)


def sigmoid_focal(y, z, gamma=2.0, alpha=None):
    return 0, _miss(y, z) ** gamma * sigmoid(y, z)[1]


def softmax(y, z, z_loss=0.0, class_weight=1, label_smoothing=0.0):
    y = ((1 - label_smoothing) * y + label_smoothing / y.shape[-1]) * class_weight
    log_p = _log_softmax(z)
    larger = np.maximum(y.sum(-1, keepdims=True) * np.exp(log_p), y)
    if not z_loss:
        return 0, np.where(_row_is_soft(y), larger, 0)
    # logsumexp is the largest logit plus a logarithm.
    lse = np.maximum(abs(z.max(-1)), -log_p.max(-1))
    return z_loss * lse**2, np.maximum(larger, 2 * z_loss * lse[:, None] * np.exp(log_p))


def softmax_focal(y, z, gamma=2.0, class_weight=1):
    pulls = y * (1 + gamma) * (-np.expm1(_log_softmax(z))) ** gamma
    return softmax(pulls, z, class_weight=class_weight)


def kl(y, p):
    """KL is cross-entropy minus entropy."""
    return -_xlogy(y, y).sum(-1), 0


def softmax_kl(y, z):
    return kl(y, z)[0], softmax(y, z)[1]


def entropy(p):
    return 0, 1


def _finite(z):
    return z.clip(-np.finfo(float).max, np.finfo(float).max)


def _of_other_classes(x):
    before, after = np.zeros_like(x), np.zeros_like(x)
    before[:, 1:], after[:, :-1] = x[:, :-1].cumsum(-1), x[:, :0:-1].cumsum(-1)[:, ::-1]
    return before + after


def _through_softmax(q, slopes):
    """A gradient is `slopes*(1 - q)`, less `q` times the other classes' slopes."""
    return slopes * _of_other_classes(q) + q * _of_other_classes(slopes)


def distillation(teacher, student, eps, temperature=1.0, divergence="forward"):
    teacher, student = _finite(teacher), _finite(student)
    log_p, log_q = _log_softmax(teacher / temperature), _log_softmax(student / temperature)
    p, q, log_ratio = np.exp(log_p), np.exp(log_q), log_q - log_p
    slopes = {
        "forward": q - p,
        "reverse": q * log_ratio,
        "js": q * (np.log(np.longdouble(2)) - np.logaddexp(0, -log_ratio)) / 2,
    }[divergence]
    # log(q/p) is the difference of the logits' gaps and of the two largest log-probabilities.
    of_largest = abs(log_q.max(-1) - log_p.max(-1))[:, None]
    # One that is below eps counts as eps.
    least_value = (eps * temperature) ** 2 * np.sum(q * _of_other_classes(q), axis=-1)
    return least_value, temperature * _through_softmax(q, abs(slopes) + q * (of_largest + eps))


def softmax_entropy(z):
    z = _finite(z)
    q = np.exp(_log_softmax(z))
    return 0, _through_softmax(q, q * (z.max(-1, keepdims=True) - z))


# The size of an exponent that a parameter scales, per sample. Its rounding is a relative error in
# the result, so the bound grows by this factor.


def tweedie_exponent(y, z, power=1.5):
    return np.minimum(max(abs(2 - power), abs(1 - power)) * abs(z), 1500)


def sigmoid_focal_exponent(y, z, gamma=2.0, alpha=None):
    return gamma * (1 + np.minimum(-np.log(_miss(y, z)), 750))


def softmax_focal_exponent(y, z, gamma=2.0, class_weight=1):
    if z.shape[-1] == 1:
        return 0
    log_runner_up = np.sort(_log_softmax(z))[:, -2]
    return gamma * (1 + np.minimum(-log_runner_up, 750))


def distillation_exponent(teacher, student, temperature=1.0, divergence="forward"):
    # At a log(q/p) just too large for the series, a term is a difference of p and q. That
    # magnifies their errors, which grow with the exponent unless dividing by T is exact.
    of_cancellation = 8
    if np.frexp(temperature)[0] == 0.5:
        return of_cancellation
    spread = np.maximum(np.ptp(teacher, axis=-1), np.ptp(student, axis=-1))
    return of_cancellation * (1 + np.minimum(spread / temperature, 750))

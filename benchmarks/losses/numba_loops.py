"""The fused loops that a user would write in Numba: mean loss and gradient, with no checks."""

import numba
import numpy as np


def huber(y, z):
    real = z.dtype.type
    grad, scale, total = np.empty_like(z), real(1 / len(z)), real(0)
    for i in numba.prange(len(z)):
        r = z[i] - y[i]
        slope = min(max(r, real(-1)), real(1))
        total += slope * (r - real(0.5) * slope)
        grad[i] = slope * scale
    return total * scale, grad


def sigmoid_cross_entropy(y, z):
    real = z.dtype.type
    grad, scale, total = np.empty_like(z), real(1 / len(z)), 0.0
    for i in numba.prange(len(z)):
        e = np.exp(-abs(z[i]))
        total += max(z[i], real(0)) - y[i] * z[i] + np.log(real(1) + e)
        grad[i] = ((e if z[i] < 0 else real(1)) / (real(1) + e) - y[i]) * scale
    return total * scale, grad


def softmax_cross_entropy(y, z):
    real = z.dtype.type
    grad, scale, total = np.empty_like(z), real(1 / len(z)), 0.0
    for i in numba.prange(len(z)):
        top, row_sum = z[i, 0], real(0)
        for k in range(z.shape[1]):
            top = max(top, z[i, k])
        for k in range(z.shape[1]):
            grad[i, k] = np.exp(z[i, k] - top)
            row_sum += grad[i, k]
        for k in range(z.shape[1]):
            grad[i, k] *= scale / row_sum
        grad[i, y[i]] -= scale
        total += np.log(row_sum) + top - z[i, y[i]]
    return total * scale, grad


# Each loop on one thread and on all. Numba's disk cache cannot tell the two apart, so it is off.
COMPILED = {
    loop.__name__: [
        numba.njit(loop, fastmath=True, error_model="numpy", parallel=parallel)
        for parallel in (False, True)
    ]
    for loop in (huber, sigmoid_cross_entropy, softmax_cross_entropy)
}

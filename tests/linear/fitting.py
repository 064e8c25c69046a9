"""Awkward data, and checks of a minimum that do not use the solver."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def unscaled(rows, features, seed=0):
    """Correlated features in units 10,000 apart and far from 0, and the same standardised."""
    rng = np.random.default_rng([rows, features, seed])
    Z = rng.standard_normal((rows, features))
    for column in range(1, features):
        Z[:, column] = 0.8 * Z[:, column - 1] + 0.6 * Z[:, column]
    X = (Z + 5 * rng.standard_normal(features)) * 10 ** rng.uniform(-1, 3, features)
    return X, Z, Z @ rng.standard_normal(features) / features**0.5, rng


def newton_gap(objective, w):
    """The distance to the least value by Newton's estimate, from Hessian products alone."""
    hessian = np.array([objective.hessp(w, unit) for unit in np.eye(len(w))])
    sizes = np.sqrt(abs(hessian.diagonal())) + 1e-150
    curvatures, directions = np.linalg.eigh(hessian / sizes / sizes[:, None])
    assert curvatures[0] > -1e-11
    slopes = objective(w)[1] / sizes @ directions
    return np.sum(slopes**2 / np.maximum(curvatures, 1e-11)) / 2


def assert_lasso_minimum(objective, w, l1, tolerance=1e-4):
    """The subgradient conditions, to a share of `l1`."""
    coef, slopes = objective.unpack(w)[0], objective.unpack(objective(w)[1])[0]
    assert (abs(slopes) <= l1 * (1 + tolerance))[coef == 0].all()
    assert (abs(slopes + l1 * np.sign(coef)) <= tolerance * np.max(l1))[coef != 0].all()


def least_piecewise_linear(X, slopes, heights, l1=0.0):
    """The least mean over rows of `max(slopes[i, k] @ scores[i] + heights[i, k])`, by HiGHS."""
    rows, pieces, outputs = slopes.shape
    design = np.column_stack([X, np.ones(rows)])
    lines = np.einsum("ij,ikm->ikjm", design, slopes).reshape(rows * pieces, -1)
    costs = np.repeat([*[l1] * X.shape[1], 0], outputs)
    tops = -sparse.kron(sparse.eye(rows), np.ones((pieces, 1)))
    bounds = [(0, None)] * (2 * len(costs)) + [(None, None)] * rows
    matrix = sparse.hstack([lines, -lines, tops])
    result = linprog(
        np.r_[costs, costs, np.full(rows, 1 / rows)], matrix, -heights.ravel(), bounds=bounds
    )
    assert result.success
    return result.fun


def least_pinball(X, y, quantile, l1=0.0):
    slopes = np.broadcast_to([[-quantile], [1 - quantile]], (len(y), 2, 1))
    return least_piecewise_linear(X, slopes, -slopes[..., 0] * y[:, None], l1)

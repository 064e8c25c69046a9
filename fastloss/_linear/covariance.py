"""The covariance of fitted parameters."""

import numpy as np

from fastloss._kernels.linear import algebra
from fastloss._linear.matrix import Vector
from fastloss._linear.problem import Problem

_MOST_INFLATION = 1e13  # Of a variance, by the other columns.


def covariance(problem: Problem, w: Vector, kind: str) -> Vector:
    data, loss, spec = problem.data, problem.data.loss, problem.spec
    if not (isinstance(kind, str) and kind in ("robust", "model")):
        raise ValueError(f"kind must be 'robust' or 'model', got {kind!r}")
    if not spec.smooth:
        raise ValueError(
            f"{loss!r} has a kink, so its Hessian gives no covariance; bootstrap the fit instead"
        )
    if kind == "model" and spec.likelihood != "complete":
        reason = "leaves its dispersion out" if spec.likelihood == "free" else "is no likelihood"
        raise ValueError(f"{loss!r} {reason}, so it has no kind='model'; use kind='robust'")

    hessian, _ = problem.hessian(w)
    if not np.isfinite(hessian).all():
        raise ValueError("the Hessian is not finite at w")
    factor = algebra.Cholesky(hessian)
    if factor.indefinite and not spec.convex:
        raise ValueError("the Hessian is not positive definite, so w is not a minimum")

    # Inverted for the centred parameters, where the columns' means cost no digits.
    inverse = np.eye(problem.size)
    for row in inverse:
        factor.solve(row)
    # The rounding of large columns can pass for the pivot of a small one that they explain.
    inflated = np.flatnonzero(inverse.diagonal() * hessian.diagonal() > _MOST_INFLATION)
    if len(singular := np.append(factor.dropped, inflated[::-1])):
        feature = singular[0] // problem.outputs
        cause = f"column {feature} of X" if feature < problem.features else "the intercept"
        cause += " is collinear with other columns, or has no curvature"
        if spec.links == ("softmax",):
            cause = "adding a number to every class's score changes nothing"
        raise ValueError(f"the Hessian is singular: {cause}")
    result = inverse if kind == "model" else inverse @ problem.gradient_products(w) @ inverse
    for _ in range(2):
        result = np.array([problem.uncentred(row) for row in result]).T.copy()
    return (result + result.T) / (2 * data.mass)

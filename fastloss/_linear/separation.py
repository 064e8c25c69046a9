"""Separation: finding it where Newton's step does not show it, and naming its features.

With one logit or logarithm, the step towards a missing minimum stays large. With several
predictions, damping shortens it, or one prediction runs off so far that the others have no say.
"""

import math

import numpy as np

from fastloss._linear.descent import Ending, Outcome
from fastloss._linear.matrix import Vector
from fastloss._linear.models import Dense
from fastloss._linear.problem import MOST_DENSE_PARAMETERS, MOST_EIGENVALUES, Problem

_WEAK = 0.1  # A share of the usual curvature.
_MOST_TRIES = 8
_RUNAWAY = 100  # A root mean square of logarithms or logits.


def _may_hide(problem: Problem) -> bool:
    spec, linked = problem.spec, problem.units.linked
    shows = spec.couples_rows or (spec.convex and linked.all())
    return bool(linked.any() and not shows) and spec.smooth and problem.size <= MOST_EIGENVALUES


def _weak_parts(problem: Problem, x: Vector, hessian: Vector, slack: float) -> Vector:
    """The way from the best constant to `x` along the axes of little curvature, flattest first."""
    reference = problem.reference(problem.units.curvature)
    units = np.sqrt(reference.diagonal())
    units[units == 0] = np.inf
    sizes, axes = np.linalg.eigh(reference / units / units[:, None])
    real = sizes > 1e-12 * sizes[-1]  # The others move no score.
    basis = axes[:, real] / np.sqrt(sizes[real]) / units[:, None]
    curvatures, mixtures = np.linalg.eigh(basis.T @ hessian @ basis)
    directions = (basis @ mixtures).T

    way = (x - problem.constant()).reshape(-1, problem.outputs)
    if problem.centre is not None:
        way[-1] += problem.centre @ way[:-1]
    amounts = directions @ (reference @ way.ravel())
    weak = (curvatures < _WEAK) & (curvatures * amounts**2 < 1e8 * slack)
    return directions[weak] * amounts[weak, None]


def _runaways(problem: Problem, x: Vector) -> list[Vector]:
    """The features that have gone so far that the rounding of any axis would swamp the others."""
    table = x.reshape(-1, problem.outputs)
    reach = abs(table[:, problem.units.linked]).max(axis=1) * np.sqrt(problem.design().diagonal())
    far = (reach > _RUNAWAY) & (np.arange(len(table)) < problem.features)
    return [(table * far[:, None]).ravel()] if far.any() else []


def hidden_escape(problem: Problem, outcome: Outcome, slack: float) -> Vector | None:
    """A part of the fit that changed the loss, but that costs nothing to take a second time."""
    point, model = outcome.point, outcome.model
    has_stopped = outcome.ending in (Ending.CONVERGED, Ending.SADDLE, Ending.STALLED)
    if not (has_stopped and isinstance(model, Dense) and _may_hide(problem)):
        return None
    source = model.source
    hessian = source.hessian(point.x)[0]
    if not np.isfinite(hessian).all():
        return None
    sums = _weak_parts(source, point.x, hessian, slack).cumsum(axis=0)
    headings = map(problem.uncentred, [*sums[:-1][:_MOST_TRIES], *sums[-1:]][::-1])
    for heading in (*_runaways(source, point.x), *headings):
        if (
            problem.at(point.x + heading).value <= point.value + slack
            and abs(problem.at(point.x - heading).value - point.value) > 1e3 * slack
        ):
            return heading
    return None


def escaping_features(problem: Problem, heading: Vector | None) -> tuple[int, ...] | None:
    """The features that move the scores most, or None if that is not known."""
    if heading is None or problem.size > MOST_DENSE_PARAMETERS:
        return None
    table = heading.reshape(-1, problem.outputs)[: problem.features]
    if problem.units.ignores_shift:
        table = table - table.mean(axis=1, keepdims=True)
    design = problem.design()
    sizes = np.sqrt(design.diagonal()[: problem.features])
    table = table * sizes[:, None]
    if problem.intercept and problem.features <= MOST_EIGENVALUES:
        # Take out what moves no score, or every full set of dummies could be named.
        units = np.where(sizes > 0, sizes, np.inf)
        products = (design - np.outer(design[-1], design[-1]))[:-1, :-1] / units / units[:, None]
        spreads, axes = np.linalg.eigh(products)
        table = table - (idle := axes[:, spreads < 1e-13]) @ (idle.T @ table)
    reach = abs(table).max(axis=1)
    columns = np.flatnonzero(reach > max(0.01 * reach.max(), 0.01 / math.sqrt(problem.data.count)))
    return tuple(columns.tolist())

"""With an L1 penalty most features stay at 0: fit the likeliest, and then check the others."""

import math
from typing import Any

import numpy as np

from fastloss._linear.descent import Descent, Ending, Goal, Outcome, descend
from fastloss._linear.matrix import Vector
from fastloss._linear.problem import Point, Problem
from fastloss._linear.samples import Samples

_FIRST_SET = 50
_GROWTH = 2.5
_LIKELY = 0.8  # A slope of this share of the penalty may well come to exceed it.


def suits(problem: Problem) -> bool:
    least = 3 * _FIRST_SET if problem.width is None else 1000  # Each stage would start afresh.
    many = problem.features > least and problem.hessian_cost() > 8
    return many and problem.l1 is not None and isinstance(problem.data, Samples)


def _pulls(problem: Problem, point: Point) -> Vector:
    """Each feature's steepest slope over its penalty; infinite if the feature is in use."""
    assert problem.l1 is not None
    shape, end = (problem.features, problem.outputs), problem.coefficients
    pulls = abs(problem.centred(point.gradient)[:end]) / problem.l1[:end]
    pulls[(point.x[:end] != 0) | (problem.l1[:end] == 0)] = np.inf
    return pulls if problem.outputs == 1 else pulls.reshape(shape).max(axis=1)


def _next_set(problem: Problem, pulls: Vector, kept: Any) -> Any:
    """None if so many features are needed that a copy of them would not pay."""
    used = len(np.flatnonzero(pulls == np.inf))
    pulls[kept] = np.inf
    needed, count = (len(np.flatnonzero(mask)) for mask in (pulls == np.inf, pulls > _LIKELY))
    most = problem.features // (2 if problem.is_sparse() else 3)
    if needed >= most or (problem.is_sparse() and count > most):
        return None
    if not problem.is_sparse():  # Correlated features pull together, and few of them will stay.
        first = _FIRST_SET * (2 if problem.data.count < problem.features else 1)
        count = min(count, max(first, int(_GROWTH * used), needed + 10))
    count = max(1, min(count, most))
    return np.sort(np.argpartition(-pulls, count)[:count])


def fit(problem: Problem, x: Vector, goal: Goal, most_steps: int) -> Outcome:
    data: Any = problem.data
    features, steps, rounds, was_exact = np.empty(0, np.intp), 0, 0, False
    rough = max(goal.usual, 1e-4 * problem.units.value)
    outcome = None
    while (point := problem.at(x)).value < math.inf:
        pulls = _pulls(problem, point)
        pulling = pulls > 1 + 1e-9
        pulling[features] = False
        entering = int(np.count_nonzero(pulling))
        if outcome and ((was_exact and not entering) or outcome.ending is Ending.OUT_OF_STEPS):
            return outcome._replace(x=x, point=point, steps=steps, model=None, heading=None)
        was_exact = bool(outcome) and entering <= len(features) / 20
        model = outcome.model if outcome else None
        if entering or not outcome:
            # In the end the set only grows, so that it cannot go round in circles.
            rounds, model = rounds + 1, None
            chosen = _next_set(problem, pulls, features if was_exact or rounds > 8 else slice(0))
            if chosen is None:
                break
            features, places = chosen, problem.parameters_of(chosen)
            part = problem.on(data.columns(features), features)
        start = point._replace(x=x[places], gradient=point.gradient[places])
        own_goal = goal if was_exact else Goal(rough, rough, rough, goal.excess_share)
        outcome = Descent(part, start, own_goal, model).run(most_steps - steps)
        x, steps = np.zeros(problem.size), steps + outcome.steps
        x[places] = outcome.x
        if not entering and was_exact and outcome.point is start:
            return outcome._replace(x=x, point=point, steps=steps, model=None, heading=None)
    outcome = descend(problem, x, goal, most_steps - steps)
    return outcome._replace(steps=steps + outcome.steps)

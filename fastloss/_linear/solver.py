"""`solve`: which smooth problems to descend on, and in what order."""

from typing import Any, NamedTuple

import numpy as np

from fastloss._linear import separation, units, working_sets
from fastloss._linear.descent import FIRST_DAMPING, Ending, Goal, Outcome, descend
from fastloss._linear.matrix import Vector
from fastloss._linear.models import Dense
from fastloss._linear.problem import MOST_DENSE_PARAMETERS, Problem
from fastloss._linear.samples import Data, Samples

KINKED_FACTOR = 1e4  # On `tol`: smoothing's error falls only as fast as the width does.
_SAMPLE_SHARE = 12
_SAMPLE_STEPS = 25
_NARROWING = 0.3
_DIRECT_STEPS, _LIGHTENING = 100, 0.1
_LIGHTEST, _CAP_GROWTH = 1e-6, 1e3
# A kink passes a heavy row's rounding on in full, where a curved loss squares it.
_LIGHTEST_AT_KINKS = 1e-9
_UNEVEN_WEIGHTS = (
    "the weights are too uneven for a loss with a kink: the rounding of the heaviest rows hides "
    "the typical ones. Cap the weights at a billion times their median"
)
_EXCESS_SHARE = 0.05  # How much finer than its smoothing a stage is solved.


_quietly = np.errstate(all="ignore")  # Trial points overflow, and are then refused.


class Fit(NamedTuple):
    x: Vector
    n_iter: int
    trouble: str | None  # Why it has not converged.
    escaping: tuple[int, ...] = ()  # The features for which the trouble's "{columns}" stands.

    def naming(self, names: tuple[Any, ...] | None) -> "Fit":
        if not (self.trouble and self.escaping):
            return self
        shown = [repr(names[at] if names else at) for at in self.escaping[:8]]
        listed = ", ".join(shown + ["..."] * (len(self.escaping) > 8))
        return Fit(self.x, self.n_iter, self.trouble.format(columns=f"[{listed}]"))


@_quietly
def fit(
    data: Data,
    intercept: bool,
    l1: Vector | None,
    l2: Vector,
    x0: Vector | None,
    tol: float,
    max_iter: int,
) -> Fit:
    if not data.mass:
        raise ValueError("there is nothing to fit: every row is skipped or has zero weight")
    if isinstance(data, Samples):
        data = data.compressed()
    problem = _measured_problem(data, intercept, l1, l2)
    is_curved = problem.spec.smooth and not problem.is_quadratic
    if x0 is None and problem.units.light_share < _LIGHTEST and is_curved:
        x0 = _start_from_capped_weights(problem, tol, max_iter)
    return minimise(problem, x0, tol, max_iter)


def _measured_problem(data: Data, intercept: bool, l1: Vector | None, l2: Vector) -> Problem:
    measured, few = units.measure(data)
    problem = Problem(data, intercept, l1, l2, units.centre_of(few))
    problem.units, problem.is_quadratic = measured, measured.quadratic
    return problem


def _start_from_capped_weights(problem: Problem, tol: float, max_iter: int) -> Vector | None:
    """Follow the minimum while a cap on the weights rises.

    From afar, the rounding of the heavy rows' slopes hides the light rows, and a step could throw
    those so far out that they have no curvature to come back by.
    """
    data, x = problem.data, None
    cap = float(data.mass / data.count * problem.units.light_share)
    while True:
        cap *= _CAP_GROWTH
        capped = data.capped(cap)
        if not (ratio := float(data.mass / capped.mass)) > 2:
            return x
        l1 = None if problem.l1 is None else problem.l1 * ratio
        stage = _measured_problem(capped, problem.intercept, l1, problem.l2 * ratio)
        x, _, trouble, _ = minimise(stage, x, tol, max_iter)
        if trouble:
            return None


@_quietly
def minimise(problem: Problem, x0: Vector | None, tol: float, max_iter: int) -> Fit:
    measured, data = problem.units, problem.data
    usual = tol * measured.value
    # Least squares goes on to rounding, and the light rows are not left to one heavy one.
    exact = measured.quadratic and problem.l1 is None
    goal = Goal(usual * (1e-10 if exact else measured.light_share), usual, 10 * usual)

    if not problem.spec.smooth or (problem.spec.convex and measured.curved_range < 0.05):
        outcome = _fit_kinked(problem, x0, goal, tol, max_iter)
    elif _may_zigzag(problem):
        outcome = _fit_along_penalties(problem, x0, goal, max_iter)
    else:
        outcome = _fit_smooth(problem, x0, goal, max_iter)
    if outcome.ending is Ending.NOT_FINITE and isinstance(data, Samples):
        data.check_matrix()
        data.check_truth()
    unfinished = outcome.ending in (Ending.STALLED, Ending.OUT_OF_STEPS) and measured.linked.all()
    if unfinished and problem.at(1000 * outcome.x).value < outcome.point.value:
        outcome = outcome._replace(ending=Ending.SEPARATED, heading=outcome.x)
    if (heading := separation.hidden_escape(problem, outcome, usual)) is not None:
        outcome = outcome._replace(ending=Ending.SEPARATED, heading=heading)
    x = _shortest_equal(problem, outcome, goal)
    is_separated = outcome.ending is Ending.SEPARATED
    escaping = separation.escaping_features(problem, outcome.heading if is_separated else None)
    trouble = _trouble(outcome, escaping, max_iter)
    if not problem.spec.smooth and measured.light_share < _LIGHTEST_AT_KINKS:
        trouble, escaping = _UNEVEN_WEIGHTS, None
    return Fit(x, min(outcome.steps, max_iter), trouble, escaping or ())


def _fit_smooth(problem: Problem, x0: Vector | None, goal: Goal, most_steps: int) -> Outcome:
    x = problem.constant() if x0 is None else x0
    if (rows := _sample_rows(problem)) and problem.width is None:
        sample = problem.on(problem.data.sample(rows))
        rough = max(goal.usual, 1e-4 * problem.units.value)
        outcome = _fit_smooth(sample, x0, Goal(rough, rough, rough), _SAMPLE_STEPS)
        if outcome.ending is Ending.CONVERGED:
            model = Dense(sample, outcome.point._replace(x=outcome.x), FIRST_DAMPING, False)
            model.problem = problem
            if model.finite and not model.damping:
                return descend(problem, outcome.x if x0 is None else x0, goal, most_steps, model)
    if working_sets.suits(problem):
        return working_sets.fit(problem, x, goal, most_steps)
    return descend(problem, x, goal, most_steps)


def _may_zigzag(problem: Problem) -> bool:
    """Whether only the penalty may hold rows that the loss lets go, as a squared hinge does."""
    plain = not (problem.units.quadratic or problem.units.linked.any()) and problem.l1 is None
    small = problem.size <= MOST_DENSE_PARAMETERS
    return plain and small and problem.spec.convex and bool(problem.l2.any())


def _fit_along_penalties(
    problem: Problem, x0: Vector | None, goal: Goal, most_steps: int
) -> Outcome:
    """If a direct fit is slow, come down from a heavy L2 penalty.

    Under a light one, each step ends where one more row meets the edge of its flat part. Along
    the path of minima, few rows change sides from one penalty to the next.
    """
    outcome = _fit_smooth(problem, x0, goal, min(most_steps, _DIRECT_STEPS))
    if outcome.ending not in (Ending.STALLED, Ending.OUT_OF_STEPS) or outcome.steps >= most_steps:
        return outcome
    x, steps = outcome.x, outcome.steps
    factor = min(problem.units.value / np.dot(problem.l2 * x, x), 1e30)
    while True:
        stage = problem.on(problem.data)
        stage.l2 = problem.l2 * max(factor, 1)
        outcome = _fit_smooth(stage, x, goal, most_steps - steps)
        x, steps = outcome.x, steps + outcome.steps
        if not factor > 1:
            return outcome._replace(steps=steps)
        factor *= _LIGHTENING


def _sample_rows(problem: Problem) -> int:
    """The size of a sample whose fit and Hessian are worth having, or 0."""
    data = problem.data
    would_miss = problem.is_sparse() or problem.units.light_share < 1  # Rare columns, heavy rows.
    if would_miss or problem.size > MOST_DENSE_PARAMETERS:
        return 0
    if problem.units.quadratic and problem.l1 is None and problem.hessian_cost() < 12:
        return 0  # One Hessian is the whole job.
    least = 20 * problem.size + 600
    rows = min(max(data.count // _SAMPLE_SHARE, least), data.largest_sample)
    return rows if least <= rows <= data.count // 4 else 0


def _fit_kinked(
    problem: Problem, x0: Vector | None, goal: Goal, tol: float, most_steps: int
) -> Outcome:
    """Follow the minimum of the smoothed loss while the smoothing narrows."""
    measured, steps = problem.units, 0
    x = problem.constant() if x0 is None else x0
    direction, width = measured.score, 1.0
    if problem.spec.per_class:  # Kinks lie where two classes tie, so no two may move together.
        direction = direction * np.linspace(-1, 1, problem.outputs)
    elif len(problem.spec.predictions) > 1:
        direction, width = direction * 0.3 ** np.arange(problem.outputs), 0.3
    light = measured.light_share  # Heavy rows swell every measure of the whole objective.
    floor = 1e-3 * goal.usual * light
    stage_goal = Goal(floor, floor, goal.enough * light, _EXCESS_SHARE * light)
    while True:
        problem.width = width * direction
        outcome = _fit_smooth(problem, x, stage_goal, most_steps - steps)
        steps += outcome.steps
        point = outcome.point
        if outcome.ending is not Ending.CONVERGED:
            problem.width = None
            return outcome._replace(steps=steps, point=problem.at(outcome.x))
        wanted = goal.usual * light
        if not problem.spec.smooth:
            size = abs(point.value - point.excess)
            wanted = max(KINKED_FACTOR * tol * min(size, measured.value), 100 * wanted)

        # Once the same rows stay on the kinks, the path is straight and ends at the exact minimum.
        end, narrow = _path_end(problem, outcome), point.excess <= wanted or width < 1e-13
        problem.width = None
        if narrow or (problem.spec.convex and 10 * outcome.gap <= wanted):
            ends = [end, outcome.x, point.x] if narrow else [end]
            best = min(map(problem.at, ends), key=lambda at: at.value)
            least = point.value - point.excess - 10 * outcome.gap
            reached = point.excess <= wanted or best.value - least <= wanted
            if reached or narrow:
                ending = Ending.CONVERGED if reached else Ending.STALLED
                return outcome._replace(ending=ending, x=best.x, point=best, steps=steps)
        x, width = end + _NARROWING * (outcome.x - end), width * _NARROWING
        if problem.spec.smooth and width < measured.curved_range:
            outcome = descend(problem, x, goal, most_steps - steps)
            return outcome._replace(steps=steps + outcome.steps)


def _path_end(problem: Problem, outcome: Outcome) -> Vector:
    """Where the minimum goes, to first order, as the width goes to 0."""
    point, nudge = outcome.point, 1e-3
    if not isinstance(outcome.model, Dense) or problem.width is None:
        return outcome.x
    problem.width = problem.width * (1 - nudge)
    turn = (problem.at(point.x).gradient - point.gradient) / nudge
    return point.x + outcome.model.step(point._replace(gradient=point.gradient + turn)).change


def _shortest_equal(problem: Problem, outcome: Outcome, goal: Goal) -> Vector:
    """Of parameters that give the same scores, those with the least sum of squared coefficients."""
    x, model, shifts = outcome.x, outcome.model, problem.free_shifts()
    if (
        outcome.ending in (Ending.CONVERGED, Ending.SEPARATED)
        and isinstance(model, Dense)
        and (vectors := model.collinear_directions(shifts.sum())) is not None
    ):
        table, size = np.c_[vectors.T, x], problem.coefficients
        # A shift of all the intercepts moves the coefficients only by rounding. Without a small
        # cost, a huge shift would be used to fit that.
        shift = 1e-8 * table[size:].sum(axis=0) * problem.units.ignores_shift
        table = np.vstack([table[:size], shift])
        if (amounts := np.linalg.lstsq(table[:, :-1], table[:, -1])[0]).any():
            shorter = x - amounts @ vectors
            if problem.at(shorter).value <= outcome.point.value + 0.01 * goal.usual:
                x = shorter
    if problem.units.ignores_shift:
        table = x.reshape(-1, problem.outputs).copy()
        rows = slice(None) if problem.l1 is None else problem.l1[:: problem.outputs] == 0
        table[rows] -= table[rows].mean(axis=1, keepdims=True)
        x = table.ravel()
    return x


def _trouble(outcome: Outcome, escaping: tuple[int, ...] | None, max_iter: int) -> str | None:
    match outcome.ending:
        case Ending.CONVERGED:
            return None
        case Ending.OUT_OF_STEPS:
            return f"the fit has not converged in max_iter={max_iter} steps"
        case Ending.SEPARATED:
            along = "the coefficients of X's columns {columns}" if escaping else "the intercept"
            return (
                "there is no minimum, as the data are separable: the loss falls for ever along "
                f"{'some of the coefficients' if escaping is None else along}. Those parameters "
                "are not estimates. An l2 penalty keeps coefficients finite"
            )
        case Ending.COLLINEAR:
            return "many columns of X are nearly collinear; drop some, or give an l2 penalty"
        case Ending.NOT_FINITE if not outcome.steps:
            raise ValueError(
                "the loss or its derivatives are not finite at the start of the fit: look for NaN, "
                "infinity or huge numbers in y and X, or give an x0 whose scores the loss takes"
            )
        case Ending.NOT_FINITE:
            return "the loss's curvature is not finite: the loss may have no minimum on these data"
        case Ending.SADDLE:
            return "the fit has stopped where the loss is flat but has no minimum; try another x0"
    return (
        "the fit has stopped short of a minimum: the loss may have none on these data or within "
        "its domain, or the columns of X may be collinear to within rounding"
    )

"""The solver's loop, for a smooth or smoothed problem: step, and renew the model when it pays."""

import math
from enum import Enum, auto
from typing import NamedTuple

from fastloss._kernels.linear.algebra import dot
from fastloss._linear.line_search import search
from fastloss._linear.matrix import Vector
from fastloss._linear.models import LEAST_DAMPING, Dense, Model, Partial, Step, Wide
from fastloss._linear.problem import Point, Problem

_DENSE_AT_ONCE = 25  # The most passes that a Hessian may cost, before cheaper models are tried.
FIRST_DAMPING = 3e-3
_SEPARATED_STEPS = 3
# Newton's steps stay near 1 along an exponential tail, 0.1 along a normal and 0.04 along Gumbel's.
_SEPARATED_SCORE = 0.02


class Ending(Enum):
    CONVERGED = auto()
    OUT_OF_STEPS = auto()
    SEPARATED = auto()
    COLLINEAR = auto()
    NOT_FINITE = auto()
    SADDLE = auto()
    STALLED = auto()


class Goal(NamedTuple):
    aim: float  # The gap to reach with a Hessian at hand.
    usual: float  # That without one.
    enough: float  # That to settle for, when rounding stops the descent.
    excess_share: float = 0.0  # Of the smoothing's own error, which is added to each.

    def at(self, point: Point) -> "Goal":
        extra = self.excess_share * point.excess
        return Goal(self.aim + extra, self.usual + extra, self.enough + extra) if extra else self


class Outcome(NamedTuple):
    ending: Ending
    x: Vector
    point: Point  # The last one evaluated, a tiny step from `x` at most.
    steps: int
    model: Model | None = None
    heading: Vector | None = None  # The last step.
    gap: float = math.inf  # That of `point`.


class Descent:
    """`model` may come from a sample of the rows, or from an earlier descent."""

    def __init__(self, problem: Problem, point: Point, goal: Goal, model: Model | None) -> None:
        self.problem, self.point, self.goal = problem, point, goal
        self.steps, self.cost = 0, problem.hessian_cost()
        self.damping, self.must_damp, self.must_resolve = FIRST_DAMPING, False, False
        self._last, self._length = math.inf, 1.0  # The last step's decrement, and its multiple.
        self._least_gap, self._least_value, self._idle = math.inf, math.inf, 0
        affordable = _DENSE_AT_ONCE * (1 if problem.width is None else 20)
        if problem.l1 is not None and problem.width is None:
            # Without a Hessian, L1 is slow on correlated features, and sparse ones seldom are.
            is_large = self.cost * problem.pass_nanoseconds() > 3e6
            affordable = 8 if problem.data.sparse and is_large else 3 * affordable
        self.dense = isinstance(model, Dense) or self.cost <= affordable
        self.age = 1  # Steps since the model was made.
        self.model = model or self._new_model()
        self.age = 0 if self._is_sampled() else self.age

    def _new_model(self) -> Model:
        problem, self.age = self.problem, 0
        if not self.dense and problem.is_wide():
            return Wide(problem, self.point)
        if not self.dense:
            shared = problem.l1 is None and len(problem.spec.predictions) == 1 < problem.outputs
            shared = shared and problem.hessian_cost(shared=True) <= 2 * _DENSE_AT_ONCE
            return Partial(problem, self.point, shared)
        model = Dense(problem, self.point, self.damping, self.must_damp)
        if self.must_resolve and model.finite:
            model.resolve()
        return model

    def _is_exact(self) -> bool:
        """Whether the model is made of all rows, at this very point."""
        if self.problem.units.quadratic and isinstance(self.model, Dense):  # Or at any.
            return not self._is_sampled() and not (self.model.damping and self.age)
        return not self.age and not self._is_sampled()

    def _is_sampled(self) -> bool:
        return isinstance(self.model, Dense) and self.model.rows != self.problem.data.count

    def _renewal_pays(self, gap: float, rate: float) -> bool:
        if not self.dense:
            # Turn to the Hessian once as much has gone on doing without it as it will take.
            self.dense = self.steps >= 3 * self.cost
            if isinstance(self.model, Wide) and self.age and rate > 0.03:
                return True
            return self.dense or self.age >= max(4, 2 * (self.steps - self.age))
        assert isinstance(self.model, Dense)
        if self.problem.width is not None or self.model.damping or self.must_damp:
            return True
        if self._is_sampled() and self.model.misses_slope(self.point):
            return True
        if not self.age or self.age < max(self.cost / 4, 2 * self._is_sampled()):
            return False
        if self._length != 1 or rate >= 1:
            return True
        if gap <= self.goal.aim or not rate:
            return rate > 0.1
        return math.log(self.goal.aim / gap) / math.log(rate) > self.cost + 2

    def _outcome(self, ending: Ending, step: Step | None = None) -> Outcome:
        x, heading = self.point.x, None if step is None else step.change
        if ending is Ending.CONVERGED and heading is not None and self.dense:
            end, slack = x + heading, self.goal.usual
            if not self._may_jump() or self.problem.at(end).value <= self.point.value + slack:
                x, self.steps = end, self.steps + 1
        gap = math.inf if step is None else step.gap
        return Outcome(ending, x, self.point, self.steps, self.model, heading, gap)

    def _has_reached(self, goal: Goal, gap: float, rate: float) -> bool:
        if not self.dense:
            return gap <= goal.usual
        # The last step is not checked, and is to leave far less: coefficients err by the root.
        left = 1e3 * gap * min(rate, 1) if self.problem.width is None else 0
        # An older Hessian is believed only after a step that did as it said.
        return (rate <= 0.1 or self._is_exact()) and max(gap, left) <= goal.aim

    def _may_jump(self) -> bool:
        """Whether a tiny step may take away a row's curvature, as it may a squared hinge's."""
        units, plain = self.problem.units, self.dense and self.problem.width is None
        return plain and not (units.quadratic or units.linked.any() or self._is_sampled())

    def _is_stuck(self, goal: Goal, gap: float, rate: float) -> bool:
        if gap < 0.7 * self._least_gap or self.point.value < self._least_value - self.goal.usual:
            self._least_gap, self._least_value = min(gap, self._least_gap), self.point.value
            self._idle = 0
        if not self.dense:
            return self._idle >= 50
        if gap > goal.enough * self.problem.units.light_share:
            return self._idle >= 12
        is_rounding = self.problem.units.quadratic and self._is_exact() and rate > 0.1
        return self._idle >= 2 or (is_rounding and self._last < math.inf)

    def run(self, most_steps: int) -> Outcome:
        escaping = held = second_looks = 0
        arrived = False
        while self.model.finite:
            step = self.model.step(self.point)
            rate = step.decrement / self._last if 0 < self._last < math.inf else 1.0
            goal = self.goal.at(self.point)
            reached = self._has_reached(goal, step.gap, rate)
            stuck = not reached and self._is_stuck(goal, step.gap, rate)
            if not self._is_exact() and (
                self._renewal_pays(step.gap, rate) or (stuck and self.dense)
            ):
                self.model = self._new_model()
                continue

            arrived, had_arrived = reached, arrived
            if reached and not had_arrived and self._may_jump() and step.gap:
                self._take(step, far=False)
                self.model = self._new_model() if self.age else self.model
                continue
            if reached or (stuck and step.gap <= goal.enough):
                ending = self._judge(step)
                if ending is None:
                    self._least_gap, self._last, self._idle = math.inf, math.inf, 0
                    if (second_looks := second_looks + 1) > 100:
                        return self._outcome(Ending.STALLED, step)
                    continue
                if ending is Ending.SEPARATED and self._is_held(step):
                    held += 1  # There is a minimum, and the value is already near enough to it.
                    ending = Ending.CONVERGED if held > 10 else ending
                elif ending is Ending.SEPARATED:
                    escaping += 1
                if ending is not Ending.SEPARATED or escaping >= _SEPARATED_STEPS:
                    return self._outcome(ending, step)
            if stuck:
                return self._outcome(Ending.SEPARATED if escaping else Ending.STALLED, step)
            if self.steps >= most_steps:
                return self._outcome(Ending.OUT_OF_STEPS, step)
            self._take(step, far=step.gap > goal.enough)
        return self._outcome(Ending.NOT_FINITE)

    def _take(self, step: Step, *, far: bool) -> None:
        problem, flat = self.problem, 0.3 if self.dense else 0.9
        stop_at_zero = not self.dense and problem.l1 is not None
        found = search(problem, self.point, step.change, flat, stop_at_zero=stop_at_zero)
        self._length = 0.0 if found is None else found[1]
        self._adapt_damping(self._length, far)
        self._idle += 1 if found or self.dense else 25
        if found:
            self.model.learn(self.point, found[0])
            self.point, self._last = found[0], step.decrement
            self.steps += 1
            self.age += 1
        if not found or (self.dense and problem.width is not None):
            self.model = self._new_model()

    def _adapt_damping(self, length: float, far: bool) -> None:
        if not isinstance(self.model, Dense):
            return
        if self.problem.width is not None and self.problem.spec.convex and self.problem.l1 is None:
            # A short step is normal here: it ends where another row reaches its kink.
            self.must_damp = far and not length
            factor = 100 if self.must_damp else 3 if self.model.damping and length < 0.01 else 0.5
            self.damping = max(factor * self.damping, FIRST_DAMPING)
            return
        if self.model.damping:
            factor = 0.2 if length == 1 else 1 / max(length, 1e-2)
            self.damping = max(self.model.damping * factor, LEAST_DAMPING)
        self.must_damp = far and length < (0.5 if self.must_damp else 0.02)

    def _is_held(self, step: Step) -> bool:
        """Whether the penalty is what will stop these coefficients."""
        change, l1 = step.change, self.problem.l1
        if l1 is not None and dot(l1, abs(change)) > 1e-3 * step.decrement:
            return True
        return dot(self.problem.l2 * change, change) > 1e-3 * step.decrement

    def _has_every_direction(self, model: Dense) -> bool:
        """Whether all that the factor dropped truly has no curvature."""
        problem = self.problem
        if not model.dropped:
            return True
        outputs = problem.outputs
        if problem.units.ignores_shift and (model.factor.dropped % outputs == outputs - 1).all():
            return True  # The last class's entries, each for a shift of all the classes.
        if model.dropped == problem.collinear and not self._is_sampled():
            return True
        if model.drops_curvature():
            return False
        problem.collinear = 0 if model.is_resolved else model.dropped
        return True

    def _judge(self, step: Step) -> Ending | None:
        """What a small gap means here. None if it takes a better model to tell, which is made."""
        problem, model = self.problem, self.model
        if isinstance(model, Dense):
            if problem.width is None and model.damping > LEAST_DAMPING:
                if self.must_damp:  # Damping shortens the step, and so hides some of the gap.
                    self.must_damp = False
                    self.model = self._new_model()
                    return None
                if problem.l1 is None and not problem.spec.convex:
                    return Ending.SADDLE
            if not self._has_every_direction(model):
                if self._is_sampled():
                    self.model = self._new_model()
                    return None
                self.must_resolve = True
                model.history.clear()
                return None if model.resolve() else Ending.COLLINEAR
            if not (model.damping or model.is_resolved) and model.misses_slope(self.point, 1e-9):
                self.must_damp, self.damping = True, LEAST_DAMPING
                self.model = self._new_model()
                return None
        # The sample's own fit was not separated, and more rows cannot separate it.
        if not problem.units.linked.any() or self._is_sampled() or problem.width is not None:
            return Ending.CONVERGED
        if not problem.rows_moved(step.change, _SEPARATED_SCORE):
            return Ending.CONVERGED
        if self.dense and not self._is_exact():
            self.model = self._new_model()
            return None
        return Ending.SEPARATED


def descend(
    problem: Problem, x: Vector, goal: Goal, most_steps: int, model: Model | None = None
) -> Outcome:
    point = problem.at(x)
    if point.value == math.inf:
        point, model = problem.at(problem.constant()), None
        if point.value == math.inf:
            return Outcome(Ending.NOT_FINITE, point.x, point, 0)
    return Descent(problem, point, goal, model).run(most_steps)

"""The order in which a program's nodes are computed, and the rows that each is computed for.

A node that only one side of a `where` needs matters only in the rows that take that side. Where
such nodes are costly enough they become a branch, which the interpreter runs on those rows alone.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fastloss._define.graph import CHOICES, Expr, Node, below, make

# Rough nanoseconds per float32 sample.
ARITHMETIC_COST, _SPECIAL_COST = 0.06, 1.5
_COSTS = {
    **dict.fromkeys(("sum", "product", "sum_of_three", "product_of_three"), ARITHMETIC_COST),
    **dict.fromkeys(("product_sum", "sum_product", "sum_of_products"), ARITHMETIC_COST),
    **dict.fromkeys((*CHOICES, "step", "maximum", "minimum", "abs", "sign"), ARITHMETIC_COST),
    **dict.fromkeys(("pieces", "slope_of_pieces"), ARITHMETIC_COST),
    **dict.fromkeys(("quotient", "sqrt"), 0.15),
    **dict.fromkeys(("exp", "expm1", "log1p_unit"), 0.35),
    **dict.fromkeys(("log", "log1p", "log1pmx", "tanh", "cosh", "sinh", "erf_with_bell"), 0.6),
}
_LISTING_COST, _MOVING_COST = 0.12, 0.4  # To find a branch's rows, and to move one number.
_DOUBLE_COST = 2.5  # Of computing in float64, over float32.
_LEAST_BRANCH_COST = 0.55

# Flags, outermost first: nodes that are 1 in the rows that take one side of a choice, and else 0.
Guard = tuple[Node, ...]


class Step(NamedTuple):
    op: str
    node: Node
    operands: Sequence[Expr]

    @property
    def cost(self) -> float:
        return _COSTS.get(self.op, _SPECIAL_COST)

    @property
    def reads(self) -> list[Node]:
        return [x.node for x in self.operands if not x.is_constant]

    @property
    def writes(self) -> list[Node]:
        return [self.node]


class Branch:
    def __init__(self, flag: Node, body: Sequence["Step | Branch"]) -> None:
        self.flag, self.body = Step(flag.op, flag, flag.args), body
        self.cost: float = sum(item.cost for item in body)
        self.writes: list[Node] = [node for item in body for node in item.writes]
        own = set(self.writes)
        self.inputs: list[Node] = [
            *dict.fromkeys(node for item in body for node in item.reads if node not in own)
        ]
        self.reads: list[Node] = self.flag.reads + self.inputs

    def shares_worth_moving(self, outputs: int) -> list[float]:
        """Up to which share of the rows it pays to move them together, in float32 and float64."""
        moving = _MOVING_COST * (len(self.inputs) + outputs)
        return [(c - _LISTING_COST) / (c + moving) for c in (self.cost, self.cost * _DOUBLE_COST)]


def _flag(choice: Node, side: int) -> Node:
    a, b = choice.args[:2]
    return make(choice.op, a, b, a.like(side == 2), a.like(side == 3)).node


def guards(results: Sequence[Expr]) -> dict[Node, Guard]:
    """For each node, what holds in all the rows in which it matters."""
    found: dict[Node, Guard] = {result.node: () for result in results}
    for node in reversed(below(results)):
        # A choice between a value and NaN nearly always takes the value.
        chooses = node.op in CHOICES and all(x.factor == x.factor for x in node.args)
        for side, arg in enumerate(node.args):
            guard, known = found[node], found.get(arg.node)
            if known == () or not arg.node.args:
                continue
            if chooses and side > 1 and (flag := _flag(node, side)) not in guard:
                guard += (flag,)
            if known is not None and known != guard:
                guard = tuple(filter(guard.__contains__, known))
            found[arg.node] = guard
    return found


def guarded(x: Expr, guard: Guard) -> Expr:
    """`x` where the guard holds, and 0 elsewhere."""
    for flag in reversed(guard):
        a, b, yes, no = flag.args
        x = make(flag.op, a, b, x if yes.factor else yes, x if no.factor else no)
    return x


def _joined(step: Step, first: Step, place: int) -> Step | None:
    """One instruction for `step` and for `first`, which is its operand at `place`."""
    factor, others = step.operands[place].factor, [*step.operands]
    del others[place]
    a, b = first.operands[0] * factor, first.operands[-1]
    match step.op, first.op:
        case "sum", "product":
            return Step("product_sum", step.node, (a, b, *others))
        case "product_sum", "product" if place == 2:
            return Step("sum_of_products", step.node, (*others, a, b))
        case "product", "product":
            return Step("product_of_three", step.node, (a, b, *others))
        case "sum", "sum" if abs(factor) == 1:
            return Step("sum_of_three", step.node, (a, b * factor, *others))
        case "product", "sum" if abs(factor) == 1:
            return Step("sum_product", step.node, (a, b * factor, *others))
    return None


def _steps(results: Sequence[Expr], exact: set[Node]) -> list[Step]:
    """One for each node, but a sum or a product that is used once joins the step that uses it."""
    nodes = [node for node in below(results) if node.args]
    uses = Counter(arg.node for node in nodes for arg in node.args)
    uses.update(result.node for result in results)
    steps: dict[Node, Step] = {}
    for node in nodes:
        step = Step(node.op, node, node.args)
        for inner in node.args if node.op in ("sum", "product") else ():
            first = steps.get(inner.node)
            if not first or uses[inner.node] > 1 or (inner.node in exact) != (node in exact):
                continue
            if joined := _joined(step, first, step.operands.index(inner)):
                step = joined
                del steps[inner.node]
        steps[node] = step
    return list(steps.values())


def _in_branches(
    steps: list[Step], guard_of: dict[Node, Guard], decided: Guard, waiting: set[Node]
) -> list[Step | Branch]:
    """Each step goes to the costliest branch that it lies in. `waiting` is all that has not run."""
    costs: dict[Node, float] = defaultdict(float)
    for step in steps:
        for condition in guard_of[step.node]:
            costs[condition] += step.cost
    costly = {f for f, cost in costs.items() if cost >= _LEAST_BRANCH_COST}.difference(decided)
    branch_of: dict[Node, Node | None] = {}
    for step in steps:
        flags = [f for f in guard_of[step.node] if f in costly]
        branch_of[step.node] = max(flags, key=costs.__getitem__) if flags else None

    def ready(flag: Node | None) -> list[Step]:
        found: dict[Node, Step] = {}
        for step in steps:
            is_due = branch_of[step.node] is flag and step.node in waiting
            if is_due and all(x.node in found or x.node not in waiting for x in step.operands):
                found[step.node] = step
        return list(found.values())

    def next_branch() -> tuple[Node | None, list[Step]]:
        for flag in dict.fromkeys(branch_of[step.node] for step in steps):
            if flag and waiting.isdisjoint(x.node for x in flag.args) and (body := ready(flag)):
                whole = Branch(flag, body)
                least = max(_LEAST_BRANCH_COST, _MOVING_COST * len(whole.inputs))
                return flag if whole.cost >= least else None, body
        return None, steps[:1]

    items: list[Step | Branch] = []
    while steps:
        flag, body = (None, plain) if (plain := ready(None)) else next_branch()
        if flag:
            items.append(Branch(flag, _in_branches(body, guard_of, (*decided, flag), waiting)))
        else:
            items += body
            waiting.difference_update(step.node for step in body)
        steps = [step for step in steps if step.node in waiting]
    return items


def schedule(results: Sequence[Expr], exact: set[Node]) -> Sequence[Step | Branch]:
    steps = _steps(results, exact)
    is_cheap = sum(step.cost for step in steps) < _LEAST_BRANCH_COST
    if is_cheap or not any(step.op in CHOICES for step in steps):
        return steps
    return _in_branches(steps, guards(results), (), {step.node for step in steps})

"""Recognises a loss that is two parabolas or lines in one expression, such as the residual.

Most costs are: newsvendor, asymmetric squares, Huber, hinges, dead bands. They have so little
arithmetic that a pass for each operation would be most of their time. The interpreter's PIECES
gives the value and the slope in one.
"""

import math
from typing import NamedTuple

from fastloss._define.graph import CHOICES, Expr, Node, below

Polynomial = tuple[float, float, float]  # The constant comes first.
_MOST_NODES, _MOST_KNOTS = 40, 8


class Pieces(NamedTuple):
    """Of `base`, or of its magnitude if `is_even`: `lower` below `knot`, and `upper` from there."""

    base: Expr
    is_even: bool
    knot: float
    slope_at_knot: float
    lower: Polynomial
    upper: Polynomial


class _NoMatchError(Exception):
    pass


def _mix(p: Polynomial, a: float, q: Polynomial = (0, 0, 0), b: float = 0) -> Polynomial:
    return a * p[0] + b * q[0], a * p[1] + b * q[1], a * p[2] + b * q[2]


def _value(p: Polynomial, x: float) -> float:
    return (p[2] * x + p[1]) * x + p[0]


def _is_exact(factor: float) -> bool:
    return abs(math.frexp(factor)[0]) == 0.5


class _Expansion:
    """The polynomial in `base` that each expression is at `x`, under the rules for ties."""

    def __init__(self, base: Node, x: float, knots: set[float]) -> None:
        self._base, self._x, self._knots = base, x, knots
        self._known: dict[Node, Polynomial] = {base: (0, 1, 0), base.graph.unit: (1, 0, 0)}

    def __call__(self, expr: Expr) -> Polynomial:
        if expr.node not in self._known:
            self._known[expr.node] = self._expand(expr.node)
        return _mix(self._known[expr.node], expr.factor)

    def _side(self, a: Expr, b: Expr) -> float:
        """The sign of `a - b`. Notes the knot at which that changes."""
        gap = self(a - b) if (a - b).node is self._base else _mix(self(a), 1, self(b), -1)
        if gap[2] or (gap[0] and gap[1] and not _is_exact(gap[1])):  # The knot would be rounded.
            raise _NoMatchError
        if gap[1]:
            self._knots.add(-gap[0] / gap[1] + 0.0)
        return float((_value(gap, self._x) > 0) - (_value(gap, self._x) < 0))

    def _expand(self, node: Node) -> Polynomial:
        match node.op, node.args:
            case "sum", (a, b):
                return _mix(self(a), 1, self(b), 1)
            case "product", (a, b):
                p, q = self(a), self(b)
                if not (p[1] * q[2] or p[2] * q[1] or p[2] * q[2]):
                    return _mix(q, p[0], (0, q[0], q[1]), p[1]) if not p[2] else _mix(p, q[0])
            case "abs", (a,):
                return _mix(self(a), self._side(a, a.like(0)))
            case "sign", (a,):
                return self._side(a, a.like(0)), 0, 0
            case ("maximum" | "minimum") as op, (a, b):
                share = (1 + self._side(a, b) * (1 if op == "maximum" else -1)) / 2
                return _mix(self(a), share, self(b), 1 - share)
            case op, (a, b, yes, no) if op in CHOICES:
                return self(yes if CHOICES[op](self._side(a, b), 0.0) else no)
        raise _NoMatchError


def _is_accurate(p: Polynomial, low: float, high: float) -> bool:
    """Whether Horner's rule, on rounded coefficients, cancels little between `low` and `high`."""
    if p[2] and p[0]:
        return not p[1] and p[0] * p[2] > 0
    constant, slope = p[1:] if p[2] else p[:2]
    if not (constant and slope) or _is_exact(slope):
        return True
    ends = sorted([-constant / slope * 0.7, -constant / slope * 1.4])
    return ends[1] < low or high < ends[0]


def _match(loss: Expr, base: Node) -> Pieces:
    knots: set[float] = set()

    def at(x: float) -> Polynomial:
        return _Expansion(base, x, knots)(loss)

    at(0.0)
    while True:  # A cell can reveal more knots.
        edges = sorted(knots)
        if not 0 < len(edges) <= _MOST_KNOTS or not all(abs(edge) < 1e100 for edge in edges):
            raise _NoMatchError
        reach = 1 + 2 * max(map(abs, edges))
        limits = zip([-2 * reach, *edges], [*edges, 2 * reach], strict=True)
        cells, ties = [at((low + high) / 2) for low, high in limits], [at(edge) for edge in edges]
        if len(knots) == len(edges):
            break

    for k in reversed(range(len(edges))):  # A line's root may lie outside the line's own cell.
        if cells[k] == ties[k] == cells[k + 1]:
            del edges[k], ties[k], cells[k]
    if not 0 < len(edges) <= 3:
        raise _NoMatchError
    knot, lower, upper, tie = edges[-1], cells[-2], cells[-1], ties[-1]
    is_even = len(edges) > 1
    if is_even:
        images = [(p[0], -p[1], p[2]) for p in cells[::-1] + ties[::-1]]
        has_kink_at_zero = lower[1] or (len(edges) == 3 and (edges[1] or ties[1][0] != lower[0]))
        if images != cells + ties or edges[0] != -knot or has_kink_at_zero:
            raise _NoMatchError
    is_joined = math.isclose(_value(tie, knot), _value(upper, knot), rel_tol=1e-15)
    lowest = 0 if is_even else -math.inf
    if not (
        is_joined and _is_accurate(lower, lowest, knot) and _is_accurate(upper, knot, math.inf)
    ):
        raise _NoMatchError
    return Pieces(Expr(1.0, base), is_even, knot, 2 * tie[2] * knot + tie[1], lower, upper)


def find(loss: Expr) -> Pieces | None:
    nodes = below([loss])
    for base in nodes if len(nodes) <= _MOST_NODES else ():
        if base.inputs == loss.node.inputs:
            try:
                return _match(loss, base)
            except _NoMatchError:
                continue
    return None

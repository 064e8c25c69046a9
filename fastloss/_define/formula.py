"""A traced body with the values of its parameters: its derivatives, and their programs."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastloss._core.spec import Spec
from fastloss._define import bounds, pieces
from fastloss._define.derivatives import Derivative
from fastloss._define.graph import (
    CHOICES,
    Expr,
    Node,
    below,
    call,
    choose,
    make,
    rebuilt,
    unchanged,
)
from fastloss._define.lowering import lowered
from fastloss._define.program import Assembler, Columns, new_graph
from fastloss._define.rewrites import COMPARISONS, OPERATIONS, exact_divide
from fastloss._define.stand_in import stand_in
from fastloss._define.tracing import LEAVES, Trace

_DECISIONS = (*COMPARISONS, "absolute", "sign", "maximum", "minimum")
_LOGARITHMS = {"log": 0, "log1p": -1, "log1p_unit": -1, "gammaln": -math.inf}  # Domains' starts.


def _deciding(trace: Trace) -> set[int]:
    """The entries on which a comparison or a kink depends."""
    found: set[int] = set()
    for place, (name, *args) in reversed(list(enumerate(trace.entries))):
        if name in _DECISIONS or (place in found and name not in LEAVES):
            found.update(args)
    return found


def _without_logarithms(loss: Expr, needed: set[Node]) -> Expr:
    """An expression that is NaN where `loss` is, for the programs that give derivatives only."""
    nonlinear = [node for node in below([loss]) if node.op not in ("sum", "product")]
    tested = [arg for node in nonlinear for arg in node.args[: 2 if node.op in CHOICES else None]]
    kept = needed.union(below(tested))

    def rule(node: Node, args: list[Expr]) -> Expr:
        if node in kept or node.op not in _LOGARITHMS:
            return unchanged(node, args)
        if bounds.intervals(args)[0][0] >= _LOGARITHMS[node.op]:
            return args[0]
        return choose("if_less", args[0], _LOGARITHMS[node.op], math.nan, args[0])

    return rebuilt([loss], rule)[0]


def _as_slots(x: Expr) -> list[Expr]:
    """`x` for an instruction that has no factors: one slot, or two whose difference it is."""
    terms = x.terms()
    if terms and (terms[0].factor, terms[1].factor) == (1, -1):
        return [terms[0], -terms[1]]
    return [x if x.factor == 1 else make("sum", x, x.like(0))]


class Formula:
    """The trace's results are the loss, then the violation of the truth's domain, and then any
    stand-ins for the Hessian's columns, with NaN for none."""

    def __init__(self, trace: Trace, parameters: Mapping[str, Any], spec: Spec, name: str) -> None:
        self.trace, self.graph = trace, new_graph()
        self.truths = [self.graph.leaf("truth", k) for k in range(len(spec.truths))]
        self.predictions = [self.graph.leaf("prediction", k) for k in range(len(spec.predictions))]
        self.arrays: dict[str, NDArray[np.float64]] = {}
        self._slopes = [Derivative(pred) for pred in self.predictions]
        built = self._build(parameters, name)
        self.loss, *others = (built[place] for place in trace.results)
        self._violation, *self._information = others or [self.graph.constant(0)]
        try:
            shape = np.broadcast_shapes(*(array.shape for array in self.arrays.values()))
        except ValueError:
            listed = ", ".join(f"{label} has {a.shape}" for label, a in self.arrays.items())
            raise ValueError(f"the shapes of {name}'s arrays do not broadcast: {listed}") from None
        self.spec = spec._replace(parameter_shape=shape)
        self.takes_traced_branches = all(
            built[place].is_constant and bool(built[place].factor) == way
            for place, way in trace.branches
        )

    def _build(self, parameters: Mapping[str, Any], loss_name: str) -> dict[int, Expr]:
        entries, deciding = self.trace.entries, _deciding(self.trace)
        needed = {*self.trace.results, *(place for place, _ in self.trace.branches)}
        for place in reversed(range(len(entries))):
            if place in needed and entries[place][0] not in LEAVES:
                needed.update(entries[place][1:])
        built: dict[int, Expr] = {}
        for place in sorted(needed):
            name, *args = entries[place]
            if name in ("truth", "prediction"):
                built[place] = self.graph.leaf(name, args[0])
            elif name == "parameter":
                built[place] = self._number_or_array(args[0], parameters[args[0]])
            elif name == "constant":
                label = f"the array that {loss_name} captures"
                label += f" (number {len(self.arrays) + 1})" * (label in self.arrays)
                built[place] = self._number_or_array(label, args[0])
            else:
                is_exact = name == "divide" and place in deciding
                operation = exact_divide if is_exact else OPERATIONS[name]
                built[place] = operation(*(built[arg] for arg in args))
        return built

    def _number_or_array(self, label: str, value: Any) -> Expr:
        if not isinstance(value, np.ndarray):
            return self.graph.constant(value)
        self.arrays[label] = value.astype(np.float64, copy=False)
        return self.graph.leaf("parameter", len(self.arrays) - 1)

    @property
    def columns(self) -> Columns:
        return Columns(len(self.truths), len(self.predictions), len(self.arrays))

    @cached_property
    def gradient(self) -> list[Expr]:
        return [slope(self.loss) for slope in self._slopes]

    def hessian(self, row: int, column: int) -> Expr:
        return self._slopes[max(row, column)](self.gradient[min(row, column)])

    @cached_property
    def examined_spec(self) -> Spec:
        """With the facts that take a search, and that only a fit asks for."""
        from fastloss._define.properties import smooth_and_convex

        smooth, convex = smooth_and_convex(self)
        return self.spec._replace(smooth=smooth, convex=convex)

    def is_of_residual(self) -> bool:
        if len(self.truths) != 1 or len(self.predictions) != 1:
            return False
        leaves = {self.truths[0].node, self.predictions[0].node}
        residual = (self.predictions[0] - self.truths[0]).node
        users = [node for node in below([self.loss]) if any(a.node in leaves for a in node.args)]
        return users == [residual]

    def _stand_in(self, column: int) -> Expr:
        pred, link = self.predictions[column], self.spec.links[column]
        if self._information and not math.isnan(self._information[column].factor):
            given = self._information[column]
            # A step then changes a logarithm or a logit by at most 1.
            return (
                given if link == "identity" else call("maximum", given, abs(self.gradient[column]))
            )
        truth = self.truths[0] if column == 0 and self.spec.predicts == "target" else None
        is_alone = len(self.predictions) == 1
        return stand_in(self.loss, pred, self._slopes[column], link, truth, is_alone)

    def _showing_nan(self, loss: Expr) -> Expr:
        """A comparison must not hide a NaN input, unless the body looks for it in the truth."""
        looks = any(
            node.args[0].key == node.args[1].key or node.args[1].equals(math.inf)
            for node in below([self.loss])
            if node.op in CHOICES
        )
        truths = [] if looks or len(self.truths) > 1 else self.truths
        guarded = loss
        for leaf in bounds.hiding_nan(loss, truths + self.predictions):
            guarded = choose("if_equal", leaf, leaf, guarded, math.nan)
        return guarded

    @cached_property
    def _compiled(self) -> tuple[bytes, float]:
        columns, zero = range(len(self.predictions)), self.graph.constant(0)
        directions = [self.graph.leaf("direction", k) for k in columns]
        diagonal = [self.hessian(k, k) for k in columns]
        product = [
            sum((self.hessian(j, k) * directions[k] for k in columns), zero) for j in columns
        ]
        stand_ins = [self._stand_in(k) for k in columns]
        loss, violation, *rest = lowered(
            [self.loss, self._violation, *self.gradient, *diagonal, *product, *stand_ins]
        )
        gradient, *curvatures = (
            rest[k : k + len(columns)] for k in range(0, len(rest), len(columns))
        )
        witness = self._showing_nan(_without_logarithms(loss, set(below(gradient))))
        loss = self._showing_nan(loss)
        exact = set(below([loss, witness, violation]))

        assembler, found = Assembler(self.columns), pieces.find(self.loss)

        def add_each_purpose(loss: Expr, witness: Expr, gradient: list[Expr]) -> list[int]:
            programs = [[zero], [loss], [loss, *gradient]]
            programs += [[witness, *gradient, *curvature] for curvature in curvatures]
            return [
                assembler.add([value, violation, *rest], exact, found) for value, *rest in programs
            ]

        offsets = with_limits = add_each_purpose(loss, witness, gradient)
        if found:
            base, *inner = lowered([found.base, *(slope(found.base) for slope in self._slopes)])
            value = make("pieces", *_as_slots(base))
            gradient = [make("slope_of_pieces", value) * slope for slope in inner]
            loss = self._showing_nan(value)
            offsets = add_each_purpose(loss, loss, gradient)
        return assembler.packed(offsets + with_limits), assembler.costs[offsets[2]]

    def programs(self) -> tuple[bytes, float]:
        """For the interpreter's `entry`."""
        return self._compiled

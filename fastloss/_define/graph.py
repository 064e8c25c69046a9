"""Expressions as a graph in which every subexpression exists once.

An expression is a number times a node, as an operand is in the interpreter. Constant factors
therefore move outwards and merge, and `y - p` shares its node with `p - y`. Nothing here recurses:
a node is made after its arguments, so the order of making is an order of evaluation.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

# The leaves, each with a column.
INPUTS = ("truth", "prediction", "parameter", "direction")
# `(a, b, c, d)` is `c` where `a` and `b` compare like this, and `d` elsewhere.
CHOICES: dict[str, Callable[[float, float], bool]] = {
    "if_less": float.__lt__,
    "if_at_most": float.__le__,
    "if_equal": float.__eq__,
}
# A more extreme factor stays where it was written, as it may be there to keep a product in range.
_MODERATE = 1e6


class Node:
    __slots__ = ("args", "column", "graph", "index", "inputs", "op")

    def __init__(self, graph: "Graph", op: str, args: tuple["Expr", ...], column: int) -> None:
        self.graph, self.op, self.args, self.column = graph, op, args, column
        self.index = len(graph.nodes)
        self.inputs: int = 0  # A bit for each leaf below.
        for arg in args:
            self.inputs |= arg.node.inputs


class Expr:
    __slots__ = ("factor", "node")

    def __init__(self, factor: float, node: Node) -> None:
        self.factor = factor
        self.node = node if factor else node.graph.unit

    @property
    def key(self) -> tuple[float, int]:
        return self.factor, self.node.index

    @property
    def is_constant(self) -> bool:
        return self.node.op == "one"

    def equals(self, number: float) -> bool:
        return self.factor == number and self.node.op == "one"

    def depends_on(self, leaf: "Expr") -> bool:
        return bool(self.node.inputs & leaf.node.inputs)

    def like(self, other: "Expr | float") -> "Expr":
        return other if isinstance(other, Expr) else Expr(float(other), self.node.graph.unit)

    def argument_of(self, op: str, factor: float = 1) -> "Expr | None":
        """The `x` for which this is `factor*op(x)`."""
        return self.node.args[0] if self.node.op == op and self.factor == factor else None

    def terms(self) -> tuple["Expr", "Expr"] | None:
        """The two terms of a sum. A constant is the second."""
        if self.node.op != "sum":
            return None
        return self.node.args[0] * self.factor, self.node.args[1] * self.factor

    def __neg__(self) -> "Expr":
        return Expr(-self.factor, self.node)

    def __add__(self, other: "Expr | float") -> "Expr":
        return _add(self, self.like(other))

    def __sub__(self, other: "Expr | float") -> "Expr":
        return _add(self, -self.like(other))

    def __rsub__(self, other: float) -> "Expr":
        return -self + other

    def __mul__(self, other: "Expr | float") -> "Expr":
        return _multiply(self, self.like(other))

    def __truediv__(self, other: "Expr | float") -> "Expr":
        return _divide(self, self.like(other))

    def __rtruediv__(self, other: float) -> "Expr":
        return _divide(self.like(other), self)

    def __abs__(self) -> "Expr":
        bare = Expr(1.0, self.node)
        if self.node.op not in ("one", "abs", "exp"):
            bare = make("abs", bare)
        return Expr(abs(self.factor), bare.node)

    __radd__, __rmul__ = __add__, __mul__


class Graph:
    def __init__(self, evaluate: Callable[[Expr], float]) -> None:
        """`evaluate` gives the value of an expression that has no inputs."""
        self.evaluate = evaluate
        self.nodes: dict[tuple[Any, ...], Node] = {}
        self.unit = self.nodes["one",] = Node(self, "one", (), 0)
        self._leaves = 0

    def constant(self, number: float) -> Expr:
        return Expr(float(number), self.unit)

    def leaf(self, kind: str, column: int) -> Expr:
        if (kind, column) not in self.nodes:
            node = self.nodes[kind, column] = Node(self, kind, (), column)
            node.inputs, self._leaves = 1 << self._leaves, self._leaves + 1
        return Expr(1.0, self.nodes[kind, column])


def make(op: str, *args: Expr) -> Expr:
    """The node as it is asked for, with no simplification."""
    graph = args[0].node.graph
    key = (op, *[(arg.factor, arg.node.index) for arg in args])
    node = graph.nodes.get(key)
    if node is None:
        node = graph.nodes[key] = Node(graph, op, args, 0)
    return Expr(1.0, node)


def exists(op: str, *args: Expr) -> bool:
    return (op, *[arg.key for arg in args]) in args[0].node.graph.nodes


def below(roots: Iterable[Expr]) -> list[Node]:
    """The nodes that `roots` need, each after its arguments."""
    pending = [root.node for root in roots]
    seen = set(pending)
    while pending:
        for arg in pending.pop().args:
            if arg.node not in seen:
                seen.add(arg.node)
                pending.append(arg.node)
    return sorted(seen, key=lambda node: node.index)


def rebuilt(roots: list[Expr], rule: Callable[[Node, list[Expr]], Expr]) -> list[Expr]:
    """`roots`, with each node replaced by what `rule` makes of it and its replaced arguments."""
    new: dict[Node, Expr] = {}

    def replaced(old: Expr) -> Expr:
        bare = new[old.node]
        return bare if old.factor == 1 else Expr(bare.factor * old.factor, bare.node)

    for node in below(roots):
        new[node] = rule(node, [replaced(arg) for arg in node.args])
    return [replaced(root) for root in roots]


def unchanged(node: Node, args: list[Expr]) -> Expr:
    """The rule for `rebuilt` that keeps a node's operation."""
    for new, old in zip(args, node.args, strict=True):
        if new.node is not old.node or new.factor != old.factor:
            return call(node.op, *args)
    return Expr(1.0, node)


def substituted(root: Expr, leaf: Expr, by: Expr) -> Expr:
    return rebuilt([root], lambda node, args: by if node is leaf.node else unchanged(node, args))[0]


def _add(a: Expr, b: Expr) -> Expr:
    if not a.factor or not b.factor:
        return a if a.factor else b
    if a.node is b.node:
        return Expr(a.factor + b.factor, a.node)
    if a.node.index < b.node.index:
        a, b = b, a
    common = a.factor
    if abs(common) != abs(b.factor) or not 1 / _MODERATE <= abs(common) <= _MODERATE:
        common = math.copysign(1, common)
    a, b = Expr(a.factor / common, a.node), Expr(b.factor / common, b.node)
    if a.node.op == "exp" and a.factor == 1 and b.equals(-1) and exists("expm1", *a.node.args):
        return make("expm1", *a.node.args) * common
    return Expr(common, make("sum", a, b).node)


def _split(x: Expr) -> tuple[float, Expr]:
    """The factor that can move outwards, and the rest."""
    if 1 / _MODERATE <= abs(x.factor) <= _MODERATE:
        return x.factor, Expr(1.0, x.node)
    return 1.0, make("sum", x, x.like(0))


def _multiply(a: Expr, b: Expr) -> Expr:
    if a.node.index < b.node.index:
        a, b = b, a
    if b.is_constant:
        return Expr(a.factor * b.factor if b.factor or a.is_constant else 0.0, a.node)
    (first, a), (second, b) = _split(a), _split(b)
    if a.node.op == "abs" and a.node is b.node:
        a = b = a.node.args[0]
    elif {a.node.op, b.node.op} == {"abs", "sign"} and a.node.args[0].key == b.node.args[0].key:
        return a.node.args[0] * (first * second)
    return Expr(first * second, make("product", a, b).node)


def _divide(a: Expr, b: Expr) -> Expr:
    if b.is_constant and a.is_constant:
        infinite = a.factor * math.copysign(math.inf, b.factor)
        return a.like(a.factor / b.factor if b.factor else infinite)
    if not a.factor or b.equals(1):
        return a
    if b.is_constant:
        return a * (1 / b.factor) if 1e-300 < abs(b.factor) < 1e300 else make("quotient", a, b)
    (first, a), (second, b) = (a.factor, a.like(1)) if a.is_constant else _split(a), _split(b)
    return Expr(first / second, make("quotient", a, b).node)


def choose(op: str, a: Expr, b: Expr | float, yes: Expr | float, no: Expr | float) -> Expr:
    b, yes, no = a.like(b), a.like(yes), a.like(no)
    if a.is_constant and b.is_constant:
        return yes if CHOICES[op](a.factor, b.factor) else no
    return yes if yes.key == no.key else make(op, a, b, yes, no)


def where(condition: Expr, yes: Expr | float, no: Expr | float) -> Expr:
    node = condition.node
    if node.op in CHOICES and node.args[2].is_constant and node.args[3].is_constant:
        a, b, first, second = node.args
        return choose(node.op, a, b, yes if first.factor else no, yes if second.factor else no)
    return choose("if_equal", condition, 0, no, yes)


def call(op: str, *args: Expr) -> Expr:
    """Any operation, simplified, and computed now if its arguments are constants."""
    if op in CHOICES:
        return choose(op, *args)
    if op in _ARITHMETIC:
        return _ARITHMETIC[op](*args)
    x = args[0]
    if op == "sign":  # Like `abs` and products, it takes its argument without the factor.
        bare = x.like(1) if x.is_constant else make(op, Expr(1.0, x.node))
        return bare * (math.copysign(1, x.factor) if abs(x.factor) > 0 else x.factor)
    if all(arg.is_constant for arg in args):
        return x.like(x.node.graph.evaluate(make(op, *args)))
    return make(op, *args)


_ARITHMETIC: dict[str, Callable[..., Expr]] = {
    "sum": _add,
    "product": _multiply,
    "quotient": _divide,
    "abs": abs,
}

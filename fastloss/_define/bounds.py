"""What can be proved about an expression's values without computing any."""

import math
from collections.abc import Iterable

from fastloss._define.graph import CHOICES, Expr, Node, below

Interval = tuple[float, float]

_ANY: Interval = (-math.inf, math.inf)
_RANGES: dict[str, Interval] = {
    "one": (1, 1),
    **dict.fromkeys(("sign", "tanh", "erf"), (-1, 1)),
    **dict.fromkeys(("step", "expit", "ndtr"), (0, 1)),
    **dict.fromkeys(("abs", "sqrt", "softplus", "cosh", "log_cosh", "erfc"), (0, math.inf)),
    **dict.fromkeys(("normal_hazard", "normal_hazard_excess", "trigamma"), (0, math.inf)),
}


def _times(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _interval(node: Node, args: list[Interval]) -> Interval:
    match node.op, args:
        case "sum", (a, b):
            return a[0] + b[0], a[1] + b[1]
        case "product", (a, b):
            low, high = _times(a, b)
            return (max(low, 0) if node.args[0].key == node.args[1].key else low), high
        case "quotient", (a, b) if b[0] >= 0 or b[1] <= 0:
            return _times(a, (0, math.inf) if b[0] >= 0 else (-math.inf, 0))
        case "maximum", (a, b):
            return max(a[0], b[0]), max(a[1], b[1])
        case "minimum", (a, b):
            return min(a[0], b[0]), min(a[1], b[1])
        case "exp", (a,):
            return 0, 1 if a[1] <= 0 else math.inf
        case "power", (a, b) if a[0] >= 0 or (b[0] == b[1] and b[0] % 2 == 0):
            return 0, math.inf
        case op, (_, _, a, b) if op in CHOICES:
            return min(a[0], b[0]), max(a[1], b[1])
    return _RANGES.get(node.op, _ANY)


def intervals(roots: list[Expr]) -> list[Interval]:
    """Bounds on each root, wherever it is not NaN."""
    known: dict[Node, Interval] = {}

    def scaled(x: Expr) -> Interval:
        bare = known[x.node]
        return bare if x.factor == 1 else _times(bare, (x.factor, x.factor))

    for node in below(roots):
        known[node] = _interval(node, [scaled(arg) for arg in node.args])
    return [scaled(root) for root in roots]


def hiding_nan(root: Expr, leaves: Iterable[Expr]) -> list[Expr]:
    """Those of `leaves` that may be NaN where the lowered `root` is not."""
    shown: dict[Node, int] = {}
    for node in below([root]):
        args = [-1 if math.isnan(arg.factor) else shown[arg.node] for arg in node.args]
        if node.op in CHOICES:  # A comparison with NaN is false.
            shown[node] = (args[0] | args[1] | args[2]) & args[3]
        elif node.op == "power" and not node.args[1].is_constant:  # NaN**0 and 1**NaN are 1.
            shown[node] = 0
        else:
            shown[node] = args[0] | args[-1] if args else node.inputs
    return [leaf for leaf in leaves if not leaf.node.inputs & shown[root.node]]

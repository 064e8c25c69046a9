"""A formula and its derivatives as text."""

from collections import Counter

from fastloss._define.formula import Formula
from fastloss._define.graph import Expr, Node, below

_SUM, _PRODUCT, _POWER, _ATOM = range(4)  # How tightly a piece of text binds.
_RELATIONS = {"if_less": "<", "if_at_most": "<=", "if_equal": "=="}
_MIRRORED = {"if_less": ">", "if_at_most": ">=", "if_equal": "=="}
_LONGEST = 60  # A longer piece gets a name, as does one that is used twice.

_Text = tuple[str, int]


def _number(x: float) -> str:
    return f"{x:.15g}"


def _bound(piece: _Text, needed: int) -> str:
    return piece[0] if piece[1] >= needed else f"({piece[0]})"


class _Writer:
    def __init__(self) -> None:
        self.pieces: dict[Node, _Text] = {}

    def scaled(self, x: Expr) -> _Text:
        if x.is_constant:
            return _number(x.factor), _ATOM if x.factor >= 0 else _PRODUCT
        piece = self.pieces[x.node]
        if x.factor == 1:
            return piece
        if x.factor == -1 and piece[1] == _SUM:
            return self.sum(-x.node.args[0], -x.node.args[1])
        factor = "-" if x.factor == -1 else f"{_number(x.factor)}*"
        return factor + _bound(piece, _PRODUCT), _PRODUCT

    def sum(self, a: Expr, b: Expr) -> _Text:
        if not b.factor:
            return self.scaled(a)
        if a.factor < 0 < b.factor:
            a, b = b, a
        if b.factor < 0:
            return f"{self.scaled(a)[0]} - {_bound(self.scaled(-b), _PRODUCT)}", _SUM
        return f"{self.scaled(a)[0]} + {self.scaled(b)[0]}", _SUM

    def spelled(self, node: Node) -> _Text:
        args = [self.scaled(arg) for arg in node.args]
        texts = [text for text, _ in args]
        match node.op:
            case "sum":
                return self.sum(*node.args)
            case "gap":
                return self.sum(node.args[0], -node.args[1])
            case "product" if args[0] == args[1]:
                return f"{_bound(args[0], _ATOM)}**2", _POWER
            case "product":
                return f"{_bound(args[1], _PRODUCT)}*{_bound(args[0], _PRODUCT)}", _PRODUCT
            case "quotient":
                return f"{_bound(args[0], _PRODUCT)}/{_bound(args[1], _POWER)}", _PRODUCT
            case "power":
                return f"{_bound(args[0], _ATOM)}**{_bound(args[1], _ATOM)}", _POWER
            case op if op in _RELATIONS:
                a, b, relation = *texts[:2], _RELATIONS[op]
                if node.args[0].is_constant:
                    a, b, relation = b, a, _MIRRORED[op]
                return f"where({a} {relation} {b}, {texts[2]}, {texts[3]})", _ATOM
        return f"{node.op}({', '.join(texts)})", _ATOM


def explain(formula: Formula, truths: tuple[str, ...], predictions: tuple[str, ...]) -> str:
    shown = {"value": formula.loss}
    shown |= {f"gradient[{p}]": g for p, g in zip(predictions, formula.gradient, strict=True)}
    for row, name in enumerate(predictions):
        for column in range(row, len(predictions)):
            shown[f"hessian[{name}, {predictions[column]}]"] = formula.hessian(row, column)

    arrays = [name if name.isidentifier() else f"array{k}" for k, name in enumerate(formula.arrays)]
    names = {"truth": truths, "prediction": predictions, "parameter": arrays}
    prefix = "t"
    while any(n.removeprefix(prefix).isdigit() for group in names.values() for n in group):
        prefix += "_"
    uses = Counter(n for node in below(shown.values()) for n in {arg.node for arg in node.args})
    uses.update(root.node for root in shown.values())
    writer, named = _Writer(), 0
    lines = []
    for title, root in shown.items():
        for node in below([root]):
            if node in writer.pieces or node.op == "one":
                continue
            piece = writer.spelled(node) if node.args else (names[node.op][node.column], _ATOM)
            if node.args and (uses[node] > 1 or len(piece[0]) > _LONGEST):
                named += 1
                lines.append(f"{prefix}{named} = {piece[0]}")
                piece = f"{prefix}{named}", _ATOM
            writer.pieces[node] = piece
        lines.append(f"{title} = {writer.scaled(root)[0]}")
    return "\n".join(lines)

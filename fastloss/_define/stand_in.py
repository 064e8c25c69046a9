"""A positive curvature for boosting, where the Hessian may be 0, negative or far too small.

A leaf moves by `-gradient/curvature`. So the stand-in is the larger of the Hessian and
`|gradient|/reach`, where the reach is how far one sample may pull its score. That is read from the
formula, so that it has the score's unit:

- the residual, if the loss bends at one. This is the weight of reweighted least squares;
- else the step that changes the argument of an exponential by 1.
"""

from fastloss._define.derivatives import Derivative
from fastloss._define.graph import CHOICES, Expr, Node, below, call, choose, substituted

_SMALLEST = 1e-30  # Where the loss is flat. Float32 holds it, also after a booster's scaling.
_FAR = 1e30
_EXPONENTIALS = ("exp", "expm1", "cosh", "sinh")
_SIGMOIDS = ("softplus", "expit", "ndtr", "log_ndtr", "erf", "erfc", "logaddexp")
_KINKS = ("abs", "maximum", "minimum", *CHOICES)
_MOST_RESIDUALS = 4


def _bends(node: Node, pred: Expr) -> list[Expr]:
    """The expressions in which the node is not linear."""
    args = node.args
    if node.op in CHOICES or node.op in ("maximum", "minimum", "logaddexp"):
        return [args[0] - args[1]]
    if node.op == "product":
        return list(args) if all(arg.depends_on(pred) for arg in args) else []
    return [] if node.op in ("sum", "quotient", "times_or_zero") else list(args[:1])


def _residuals(bends: list[Expr], pred: Expr, slope: Derivative) -> list[Expr]:
    """The score's distances to where the innermost sums of it and the truth are 0."""
    found: dict[Node, Expr] = {}
    enclosing: set[Node] = set()
    nodes = below(bends)
    truths = sum(node.inputs for node in nodes if node.op == "truth")
    for node in nodes:
        if any(arg.node in enclosing for arg in node.args):
            enclosing.add(node)
        elif node.op == "sum" and node.inputs & truths and node.inputs & pred.node.inputs:
            enclosing.add(node)
            found[node] = Expr(1.0, node) / slope(Expr(1.0, node))
    return list(found.values())[:_MOST_RESIDUALS]


def _reweighted(grad: Expr, hess: Expr, pred: Expr, distance: Expr) -> Expr:
    if hess.equals(0):
        # The parabola that touches both straight sides, and lies above them.
        right, left = (substituted(grad, pred, pred.like(far)) for far in (_FAR, -_FAR))
        half = abs(right - left) * 0.5
        return choose("if_less", pred.like(0), half, half, abs(grad)) / distance
    larger = call("maximum", hess, abs(grad) / distance)
    at_zero = choose("if_less", pred.like(0), hess, hess, larger)
    return choose("if_equal", distance, 0, at_zero, larger)


def stand_in(
    loss: Expr, pred: Expr, slope: Derivative, link: str, truth: Expr | None, is_alone: bool
) -> Expr:
    """For the column `pred`. `truth` is what that column predicts, if it predicts a target."""
    grad = slope(loss)
    hess = slope(grad)
    nodes = [node for node in below([loss]) if node.inputs & pred.node.inputs]
    bends = [(node.op, x) for node in nodes for x in _bends(node, pred) if x.depends_on(pred)]
    linear = [(op, x) for op, x in bends if slope(x).factor and not slope(x).depends_on(pred)]
    # In these, a sum with the truth is as likely to hold an offset as a residual.
    unclear = _EXPONENTIALS + (() if link == "identity" else _SIGMOIDS)
    residuals = _residuals([x for op, x in linear if op not in unclear], pred, slope)
    exponent = next((x for op, x in linear if op in _EXPONENTIALS), None)
    logit = next((x for op, x in linear if op in _SIGMOIDS), None)
    has_exponential = any(op in _EXPONENTIALS + _SIGMOIDS for op, _ in bends)
    if truth and not residuals and not has_exponential:
        residuals = [pred - truth]

    if residuals:
        distance = abs(residuals[0])
        for other in residuals[1:]:
            distance = call("minimum", distance, abs(other))
        if not truth:  # No booster caps this column, but a score's own unit is 1.
            shortest = {"logit": 1.0, "log": 0.1}.get(link, 1e-6)
            distance = call("maximum", distance, pred.like(shortest))
        curvature = _reweighted(grad, hess, pred, distance)
    else:
        pull = abs(grad * slope(exponent or logit or pred))
        if logit and not exponent and is_alone:  # This leaves the logistic loss its exact Hessian.
            pull = pull * call("expit", -abs(logit))
        if kinks := _residuals([x for op, x in bends if op in _KINKS], pred, slope):
            # As in abs(exp(z) - y). Steps that stayed at full length would jump back and forth.
            reach = abs(kinks[0] * slope(exponent or logit or pred))
            pull = pull / call("minimum", call("maximum", reach, pred.like(0.1)), pred.like(1))
        curvature = call("maximum", abs(hess), pull)
    return choose("if_less", pred.like(_SMALLEST), curvature, curvature, _SMALLEST)

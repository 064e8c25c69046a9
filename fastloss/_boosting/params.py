"""Parameters that only a library's own objectives read, and that would silently do nothing."""

from collections.abc import Iterable, Mapping
from typing import Any

_WEIGHTS = (
    "give sample weights, or use SigmoidCrossEntropy(pos_weight=...) or SigmoidFocal(alpha=...)"
)
_FLAGS = {"true": 1.0, "+": 1.0, "false": 0.0, "-": 0.0}


def number(value: Any) -> float | None:
    """Both libraries read every parameter from its text."""
    text = str(value).strip().lower()
    try:
        return _FLAGS[text] if text in _FLAGS else float(text)
    except ValueError:
        return None


def refuse_unread(params: Mapping[str, Any], names: Iterable[str], neutral: float | None) -> None:
    """Raise if a parameter has a value other than the `neutral` one, under any of its `names`."""
    for name in names:
        if params.get(name) is not None and (neutral is None or number(params[name]) != neutral):
            balances = "balance" in name or name.startswith(("scale_pos", "pos_", "neg_"))
            advice = _WEIGHTS if balances else "the loss has its own parameters, so leave it out"
            raise ValueError(f"{name} has no effect on a custom objective; {advice}")


def another_objective(name: str) -> ValueError:
    return ValueError(f"the loss is the objective, so {name} must not name another")


def distributed(cause: str) -> ValueError:
    return ValueError(
        f"{cause} asks for distributed training, where each worker would start from a score of "
        "its own; give the library objective(loss) and one starting_score for all the data"
    )

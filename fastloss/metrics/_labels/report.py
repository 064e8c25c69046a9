"""The layout of `classification_report`."""

from typing import Any

import numpy as np

from fastloss.metrics._checks import reject
from fastloss.metrics._encoding import Label
from fastloss.metrics._warnings import warn

_COLUMNS = ("precision", "recall", "f1-score", "support")


def row_names(labels: list[Label], target_names: Any, labels_given: bool) -> list[Any]:
    if target_names is None:
        return [str(label) for label in labels]
    if isinstance(target_names, str) or not hasattr(target_names, "__len__"):
        reject("target_names", target_names, "a sequence of names")
    if len(target_names) != len(labels):
        message = f"there are {len(labels)} labels, but {len(target_names)} target_names"
        if not labels_given:
            raise ValueError(f"{message}; say with labels= which classes they name")
        warn(message)
    return list(target_names)


def format_report(
    names: list[Any],
    by_class: tuple[np.ndarray, ...],
    summary: dict[str, tuple[float, ...]],
    digits: int,
    as_dict: bool,
) -> str | dict[str, Any]:
    """`by_class` has the four columns, and `summary` the three scores of each closing row."""
    support = by_class[-1].sum().item()
    rows = list(zip(names, *(column.tolist() for column in by_class), strict=False))
    if as_dict:
        report: dict[str, Any] = {name: _entry(*values) for name, *values in rows}
        for name, scores in summary.items():
            report[name] = scores[0] if name == "accuracy" else _entry(*scores, support)
        return report

    width = max(digits, *(len(str(name)) for name in [*names, *summary]))

    score = f" %9.{digits}f"
    scored, accuracy = (f"%{width}s {cells} %9s\n" for cells in (3 * score, " " * 20 + score))
    lines = [" " * (width + 1), *(f" {column:>9}" for column in _COLUMNS), "\n\n"]
    lines += [scored % row for row in rows]
    lines.append("\n")
    for name, scores in summary.items():
        template, shown = (accuracy, scores[2:]) if name == "accuracy" else (scored, scores)
        lines.append(template % (name, *shown, support))
    return "".join(lines)


def _entry(*values: float) -> dict[str, float]:
    return dict(zip(_COLUMNS, map(float, values), strict=True))

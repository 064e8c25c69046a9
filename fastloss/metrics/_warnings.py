"""Warnings that point at the caller's line and that filters for scikit-learn's also catch."""

import functools
import sys
import warnings
from types import FrameType
from typing import Any


class UndefinedMetricWarning(UserWarning):
    """A score has no defined value for these inputs, so a stand-in was returned."""


def _undefined_warning(*args: Any) -> UndefinedMetricWarning:
    theirs = getattr(sys.modules.get("sklearn.exceptions"), "UndefinedMetricWarning", None)
    return (UndefinedMetricWarning if theirs is None else _joined_with(theirs))(*args)


@functools.cache
def _joined_with(theirs: type) -> type:
    # The class has no importable name, and as an error it must cross from a worker process.
    members = {"__reduce__": lambda self: (_undefined_warning, self.args)}
    return type("UndefinedMetricWarning", (UndefinedMetricWarning, theirs), members)


def warn(message: str | Warning) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("fastloss."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def warn_undefined(message: str) -> None:
    warn(_undefined_warning(message))

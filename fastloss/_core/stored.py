"""The stored format of pickled losses and estimators: public names, plain data and a number.

A change to what a `__getstate__` holds raises `FORMAT`, and its `__setstate__` goes on reading the
earlier formats. The files in tests/stored hold every release to that.
"""

from collections.abc import Callable
from typing import Any, TypeVar

FORMAT = 1

_Named = TypeVar("_Named")


def public(module: str) -> Callable[[_Named], _Named]:
    """A decorator for a class or function that pickles are to find in this public module."""

    def rename(named: _Named) -> _Named:
        named.__module__ = module
        return named

    return rename


def stamped(state: dict[str, Any]) -> dict[str, Any]:
    """For `__getstate__`."""
    return {"fastloss_format": FORMAT, **state}


def opened(state: dict[str, Any], cls: type) -> dict[str, Any]:
    """For `__setstate__`: what `stamped` was given, if this release can read it."""
    state = dict(state)
    if (number := state.pop("fastloss_format", None)) is None:
        raise ValueError(f"this {cls.__name__} was pickled before fastloss had a stored format")
    if number > FORMAT:
        raise ValueError(
            f"this {cls.__name__} is stored in format {number}, but this release of fastloss reads "
            f"formats up to {FORMAT}; upgrade fastloss to open it"
        )
    return state

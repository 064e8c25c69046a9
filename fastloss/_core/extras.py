"""The error for an adapter whose library is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, packages: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"fastloss.{extra} needs {error.name}, which is not installed: run `pip install "
            f'{packages}`, or `pip install ".[{extra}]"` in a clone of fastloss',
            name=error.name,
        ) from error

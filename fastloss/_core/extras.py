"""The error for an adapter whose library is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, packages: str, module: str | None = None) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"fastloss.{module or extra} needs {error.name}, which is not installed: run "
            f'`pip install {packages}`, or `pip install ".[{extra}]"` in a clone of fastloss',
            name=error.name,
        ) from error

"""The error that users see."""

from collections.abc import Iterator
from contextlib import contextmanager


class HarkenError(Exception):
    """A mistake that the user can mend. The message names the cause and, where there is one, the remedy."""


class Echo(HarkenError):
    """An error that the first of a run's processes reports for them all."""


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an optional part."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise HarkenError(
            f'{purpose} needs {error.name}. In the clone, run: pip install ".[{extra}]"'
        ) from None

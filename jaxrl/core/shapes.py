"""chex's assertions, raised as errors that are the user's to fix."""

import contextlib
from collections.abc import Iterator

from jaxrl.errors import UsageError


@contextlib.contextmanager
def expecting(shapes: str) -> Iterator[None]:
    """Turns a failed assertion into an error that says which shapes are expected, then what chex found."""
    try:
        yield
    except AssertionError as error:
        raise UsageError(f"{shapes}. {error}") from None

"""The errors that are the user's to fix, and the wording they share."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A setting, space, environment or file that cannot be used. The command line shows only its message."""


class NonFiniteError(FloatingPointError):
    """Training met a NaN or an infinity."""

    def __init__(self, quantity: str, step: int) -> None:
        super().__init__(quantity, step)
        self.quantity, self.step = quantity, step

    def __str__(self) -> str:
        return f"NaN or infinity in {self.quantity} at step {self.step}; training stopped."


def nearest(given: str, choices: Iterable[str]) -> str:
    """The choice that is spelled most like `given`, ignoring case."""
    by_lower = {choice.lower(): choice for choice in choices}
    return by_lower[difflib.get_close_matches(given.lower(), by_lower, n=1, cutoff=0)[0]]


def unknown(kind: str, given: str, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among `choices`."""
    return UsageError(f"Unknown {kind} {given!r}. Did you mean {nearest(str(given), choices)!r}?")


def missing_extra(feature: str, extra: str) -> UsageError:
    """The error for a feature whose optional dependencies are not installed."""
    return UsageError(f"""{feature} needs the {extra} extra. In a jaxrl checkout: pip install ".[{extra}]\"""")

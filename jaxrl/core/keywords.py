"""How keywords are declared and checked, once for Python, the command line and files."""

import dataclasses
import functools
import math
import numbers
import sys
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, dataclass_transform

import jax
import numpy as np

from jaxrl.core.errors import UsageError, unknown
from jaxrl.core.learner import MAX_STEP

_MOST_ITEMS = 1024
_HUGE: Any = sys.float_info.max  # An int may be larger, and then `math.isfinite` raises.


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a keyword means and which values it takes. A `part` is a Python object, so it has no flag.

    `unrecorded` is the value that a run had if its folder is older than the keyword. None stands for the default.
    """

    help: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    part: bool = False
    kind: Any = None
    optional: bool = False
    unrecorded: Any = None

    def checked(self, name: str, value: Any) -> Any:
        """`value` as the declared type. Traced floats pass unchecked."""
        if isinstance(value, jax.core.Tracer) and not self.part and self.kind is not float:
            raise TypeError(f"{name} decides the program's shape, so it cannot be traced.")
        if self.part or (value is None and self.optional) or isinstance(value, jax.core.Tracer):
            return value
        if self.choices and callable(value):  # The thing itself, in place of its name.
            return value
        if typing.get_origin(self.kind) is tuple:
            items = value if isinstance(value, Sequence | np.ndarray) and not isinstance(value, str) else [value]
            if len(items) > _MOST_ITEMS:
                raise UsageError(f"{name} takes at most {_MOST_ITEMS:,} values; got {len(items):,}.")
            rule = dataclasses.replace(self, kind=typing.get_args(self.kind)[0])
            return tuple(rule.checked(name, item) for item in items)
        value = value.item() if isinstance(value, np.generic | np.ndarray | jax.Array) and not value.shape else value
        if self.kind in (int, float):
            return self._number(name, value)
        if not isinstance(value, self.kind):
            raise UsageError(f"{name} must be {'true or false' if self.kind is bool else 'text'}; got {value!r}.")
        if self.choices and value not in self.choices:
            raise unknown(name, value, self.choices)
        return value

    def _number(self, name: str, value: Any) -> int | float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or not -_HUGE <= value <= _HUGE:
            raise UsageError(f"{name} must be a finite number; got {value!r:.60}.")
        number = float(value)
        if self.kind is int and number != round(number):
            raise UsageError(f"{name} must be a whole number; got {value}. The nearest is {round(number)}.")
        if not self.low <= number <= self.high:
            side, bound = ("at least", self.low) if number < self.low else ("at most", self.high)
            raise UsageError(f"{name} must be {side} {bound}; got {value}.")
        return self.kind(value)


def setting(
    default: Any,
    help: str = "",
    *,
    low: float = -math.inf,
    high: float = math.inf,
    choices: Iterable[str] = (),
    unrecorded: Any = None,
) -> Any:
    """Gives a recipe's keyword a help text and a range: `caution: float = rl.setting(0.5, "How wary.", low=0)`.

    Args:
        default: Its value when it is not given.
        help: What `help(recipe)` and `--help` say of it.
        low: The least value that it takes.
        high: The greatest.
        choices: The texts that it takes.
        unrecorded: For a keyword that is added later, the value with which older runs load and resume.
    """
    rule = Rule(help, low, high, tuple(choices), unrecorded=unrecorded)
    return dataclasses.field(default=default, metadata={"rule": rule})


def count(*, default: int | None, help: str, low: int = 1, high: int = 2**20) -> Any:
    """Declares a size."""
    return setting(default=default, help=help, low=low, high=high)


def duration(*, default: int, help: str) -> Any:
    """Declares a number of environment steps."""
    return setting(default=default, help=help, low=0, high=MAX_STEP)


def part(*, default: None = None, help: str) -> Any:
    """Declares a keyword that replaces one of the recipe's parts with the user's own."""
    return dataclasses.field(default=default, metadata={"rule": Rule(help, part=True)})


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(setting, count, duration, part))
class Keywords:
    """Subclasses are frozen dataclasses that check their values. One may override just a default."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        vars(self).update(self.checked(vars(self)))

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values` as their declared types, or an error that names the first bad one."""
        rules = cls.rules()
        for name in values:
            if name not in rules:
                raise unknown("setting", name, rules)
        return {name: rules[name].checked(name, value) for name, value in values.items()}

    @classmethod
    @functools.cache
    def rules(cls) -> dict[str, Rule]:
        """Each keyword's rule, from the class that declared it."""
        rules = {}
        for base in reversed(cls.__mro__):
            for name, field in getattr(base, "__dataclass_fields__", {}).items():
                if "rule" in field.metadata:
                    optional = type(None) in typing.get_args(field.type)
                    kind = typing.get_args(field.type)[0] if optional else field.type
                    rules[name] = dataclasses.replace(field.metadata["rule"], kind=kind, optional=optional)
        return rules

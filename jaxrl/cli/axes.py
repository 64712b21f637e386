"""The values to try for each keyword, as `--grid` and `--search` take them."""

import re
from collections.abc import Collection
from typing import Any

from jaxrl.cli.config import by_keyword
from jaxrl.cli.flags import keyword, parsed
from jaxrl.cli.numbers import items
from jaxrl.errors import UsageError
from jaxrl.recipes.recipe import Recipe


def axes(option: str, given: Any, known: Collection[str]) -> dict[str, Any]:
    """From `KEY=A,B` flags or a config's table."""
    if isinstance(given, dict):
        return by_keyword(given.items(), f"[{option}]", known)
    pairs = [str(axis).partition("=") for axis in (given if isinstance(given, list) else [given])]
    if not all(equals and values for _, equals, values in pairs):
        raise UsageError(f"--{option} takes KEY=A,B, such as learning-rate=1e-4,1e-3; got {given}.")
    named = {keyword(name, known): values for name, _, values in pairs}
    if len(named) < len(pairs):
        raise UsageError(f"--{option} names a key twice in {given}. List all its values in one flag: KEY=A,B.")
    return named


def listed(recipe: Recipe, name: str, given: Any) -> list[Any]:
    """One key's values, checked."""
    if name == "data":
        raise UsageError("A sweep's runs share one data set. Run a sweep for each --data, then compare their folders.")
    if isinstance(given, str):
        given = _split(recipe, name, given)
    return [parsed(recipe.settings, {name: x})[name] for x in (given if isinstance(given, list) else [given])]


def _split(recipe: Recipe, name: str, text: str) -> list[str]:
    if ";" in text:
        return [x.strip() for x in text.split(";") if x.strip()]
    takes_lists = isinstance(getattr(recipe.settings, name, None), tuple)
    return [text] if takes_lists and re.fullmatch(r"[\[(][^\[(]*[\])]", text) else items(name, text)

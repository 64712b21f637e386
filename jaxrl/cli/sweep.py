"""`jaxrl sweep`."""

import logging
import os
import re
import shlex
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jaxrl.cli.cache import use_compilation_cache
from jaxrl.cli.config import by_keyword
from jaxrl.cli.devices import DeviceOptions, provide_cpu_devices
from jaxrl.cli.flags import keyword, parsed, take
from jaxrl.cli.numbers import items
from jaxrl.cli.train import CommandOptions, apply_preset, default_folder, new_parser, read_arguments, resolve, sized
from jaxrl.core.errors import UsageError
from jaxrl.core.keywords import count
from jaxrl.recipes.recipe import Recipe
from jaxrl.training import sweep
from jaxrl.training.sweep import SweepOptions

logger = logging.getLogger("jaxrl")


class Options(SweepOptions, DeviceOptions):
    """What the command takes beside the agent's keywords and the grid."""

    seeds: int = count(default=5, help="How many seeds, from 0 up.")


def run(arguments: Sequence[str]) -> None:
    """Trains every seed at every point of a grid, and prints each point's scores."""
    parser = new_parser("sweep", "Train seeds times a grid of settings. The same command resumes.")
    parser.add_argument(
        "--grid", action="append", metavar="KEY=A,B", help="Values to try. Repeatable. Separate tuples by ';'."
    )
    values = read_arguments(parser, arguments, Options)
    values = {name: x for name, x in values.items() if (name, x) != ("devices", "all")}  # That is the default.
    options, command, axes = take(Options, values), take(CommandOptions, values), values.pop("grid", [])
    options.setdefault("steps", Options().steps)
    provide_cpu_devices(options.get("devices") or os.cpu_count() or 1)
    options["devices"] = options.get("devices") or "all"
    use_compilation_cache()
    recipe, env, keywords = resolve(values, Options)
    keywords = sized(recipe, env, keywords, accelerator=command.get("accelerator", False))
    texts = _axes(axes, recipe.settings.rules())
    if command.get("presets", True):
        recipe, options["on_start"] = apply_preset(recipe, env, overridden={*keywords, *texts})
    keywords = {name: x for name, x in keywords.items() if name not in texts}
    grid = {name: _values(recipe, name, given) for name, given in texts.items()}
    options |= {name: command.get(name) for name in ("data", "init")}
    out = command.get("out") or default_folder(recipe, env, command, "sweep")

    runs = sweep(lambda **point: recipe(env, **keywords, **point), env, grid=grid, out=out, **options)
    for index in np.ndindex(runs.scores.shape[:-1]):
        scores = " ".join("diverged" if np.isnan(score) else f"{score:.4g}" for score in runs.scores[index])
        print(f"{runs.label(index)}: {scores}")
    logger.info("The runs are in %s. For intervals: jaxrl compare %s", out, shlex.quote(str(out)))


def _axes(given: Any, known: Collection[str]) -> dict[str, Any]:
    """From `KEY=A,B` flags or a config's table."""
    if isinstance(given, dict):
        return by_keyword(given.items(), "[grid]", known)
    pairs = [str(axis).partition("=") for axis in (given if isinstance(given, list) else [given])]
    if not all(equals and values for _, equals, values in pairs):
        raise UsageError(f"--grid takes KEY=A,B, such as learning-rate=1e-4,1e-3; got {given}.")
    axes = {keyword(name, known): values for name, _, values in pairs}
    if len(axes) < len(pairs):
        raise UsageError(f"--grid names a key twice in {given}. List all its values in one flag: KEY=A,B.")
    return axes


def _values(recipe: Recipe, name: str, given: Any) -> list[Any]:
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

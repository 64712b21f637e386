"""The flags that describe an environment."""

import contextlib
import json
from typing import Any

from jaxrl.cli.flags import Parser, literal, take
from jaxrl.core.errors import UsageError
from jaxrl.core.keywords import Keywords, count, setting
from jaxrl.envs.env import Env
from jaxrl.envs.make import make


class EnvOptions(Keywords):
    """The keywords of `make` that are flags."""

    workers: int = count(default=0, help="Subprocesses that step a slow Gymnasium environment.", low=0, high=1024)
    max_episode_steps: int | None = count(default=None, help="Replaces the time limit.", high=2**30)
    action_mask: bool | None = setting(
        default=None, help="Use the environment's action mask; by default if it has one."
    )


def add_env_flags(parser: Parser) -> None:
    """Adds them."""
    parser.add_argument("--env-arg", action="append", metavar="KEY=VALUE", help="A constructor argument. Repeatable.")
    parser.add_argument("--wrapper", action="append", metavar="MODULE:NAME", help="A Gymnasium wrapper. Repeatable.")
    parser.add_keywords("environment", EnvOptions)


def env_arguments(given: Any) -> dict[str, Any]:
    """Constructor arguments from `KEY=VALUE` flags or a config's table. A value may be JSON."""
    if isinstance(given, dict):
        return given
    arguments = {}
    for pair in given if isinstance(given, list) else [given]:
        key, equals, text = str(pair).partition("=")
        if not equals:
            raise UsageError(f"--env-arg takes KEY=VALUE, such as g=9.8; got {pair!r}.")
        arguments[key] = literal(text)
        if isinstance(arguments[key], str):
            with contextlib.suppress(ValueError):
                arguments[key] = json.loads(text)
    return arguments


def make_env(env_id: Any, values: dict[str, Any]) -> Env:
    """Builds the environment, and removes its flags from `values`."""
    arguments, wrappers = env_arguments(values.pop("env_arg", [])), values.pop("wrapper", ())
    return make(str(env_id), wrappers=wrappers, **(arguments | take(EnvOptions, values)))

"""Tuned settings for known tasks. They are data, in `presets.toml`."""

import tomllib
from importlib import resources
from typing import Any


def preset(agent: str, env_id: str) -> dict[str, Any]:
    """The keywords tuned for an agent on a task, or `{}`. A compiled twin shares its original's.

    The command line applies them. In Python: `rl.agents.sql(env, **rl.agents.preset("sql", "jaxrl/MultiGoal-v0"))`.
    """
    presets = tomllib.loads(resources.files(__package__).joinpath("presets.toml").read_text("utf-8"))
    return presets.get(agent, {}).get(env_id.removeprefix("jaxrl/"), {})

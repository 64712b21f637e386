"""A MuJoCo Playground environment as a compiled one."""

import importlib
from collections.abc import Iterator, Mapping
from typing import Any

from jaxrl.envs.adapters.parts import task_of
from jaxrl.envs.adapters.physics import PhysicsEnv, Randomizer
from jaxrl.envs.compiled.vmapped import Vmapped
from jaxrl.envs.env import CompiledEnv
from jaxrl.errors import UsageError, unknown


def from_id(
    name: str, max_episode_steps: int | None, randomize: Randomizer | bool = False, **changes: Any
) -> CompiledEnv:
    """`playground/Task`. Keywords set entries of its config, with dots for nested ones."""
    registry = importlib.import_module("mujoco_playground").registry
    task = task_of(name, registry.ALL_ENVS)
    entries = list(_entries(registry.get_default_config(task).to_dict()))
    for entry in changes.keys() - entries:
        raise unknown(f"setting of {name}", entry, entries)
    randomizer = registry.get_domain_randomizer(task) if randomize is True else randomize or None
    if randomize and not randomizer:
        raise UsageError(f"{name} has no randomizer of its own. Give randomize a function (model, keys).")
    _refuse_vision(changes)
    defaults = {"impl": "jax"} | ({"episode_length": max_episode_steps} if max_episode_steps else {})
    return from_object(registry.load(task, config_overrides=defaults | changes), None, randomizer)


def from_object(env: Any, max_episode_steps: int | None, randomize: Randomizer | None = None) -> CompiledEnv:
    """An environment from `registry.load`, or one of your own."""
    _refuse_vision(config := getattr(env.unwrapped, "_config", {}))
    adapted = PhysicsEnv(env, "_mjx_model", config.get("episode_length"), randomize)
    adapted.time_limit = max_episode_steps or adapted.time_limit
    # Warp keeps the contacts of all copies in shared arrays, so its state cannot be taken apart by rows.
    return Vmapped(adapted) if env.mjx_model.impl.value == "warp" else adapted


def _refuse_vision(config: Mapping[str, Any]) -> None:
    if config.get("vision"):
        raise UsageError("Playground's vision tasks are not supported. Leave vision off, to observe the state.")


def _entries(config: Mapping[str, Any]) -> Iterator[str]:
    for name, value in config.items():
        yield name
        if isinstance(value, Mapping):
            yield from (f"{name}.{inner}" for inner in _entries(value))

"""Resets a Gymnasium environment to find where it keeps its action mask, and whether it reuses its buffers."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from jaxrl.envs.gym.masks import KEY, METHOD, Source
from jaxrl.envs.spaces import describe
from jaxrl.errors import UsageError


class Mask(NamedTuple):
    """Where an environment gives its mask, and how many entries that must have."""

    source: Source
    size: int


def find_mask(
    env: Any,
    observation_space: gymnasium.Space,
    action_space: gymnasium.Space,
    wanted: bool | None,
    has_method: Callable[[], bool],
) -> Mask | None:
    """The mask to lift into the observations of `env`, single or vector, which may be reset to look for one."""
    spaces = describe(observation_space, action_space)
    if spaces.masked or wanted is False:
        return None
    if spaces.choices:
        first, infos = env.reset(seed=0), dict | list if isinstance(env, gymnasium.vector.VectorEnv) else dict
        if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], infos)):
            raise UsageError(
                f"reset must return (obs, info) with a dict as info; got {type(first).__name__}. "
                "It was called to look for an action mask, which action_mask=False skips."
            )
        in_info = KEY in (first[1][0] if isinstance(first[1], list) else first[1])  # As DictInfoToList gives it.
        if in_info or has_method():
            return Mask("info" if in_info else "method", sum(spaces.choices))
    if wanted:
        raise UsageError(
            f"action_mask=True needs discrete actions, and a mask in obs[{KEY!r}], info[{KEY!r}] or an {METHOD}() "
            "method. This environment has none."
        )
    return None


def require_final_obs(pool: SyncVectorEnv | AsyncVectorEnv, name: str) -> None:
    """Refuses copies whose reset overwrites the last observation, which same-step autoreset keeps without copying."""
    with contextlib.ExitStack() as stack:
        env = pool.envs[0] if isinstance(pool, SyncVectorEnv) else stack.enter_context(pool.env_fns[0]())
        held = jax.tree.leaves(env.reset(seed=0)[0])
        values = [np.array(x) for x in held]
        if any(map(np.may_share_memory, held, jax.tree.leaves(env.reset(seed=1)[0]))):
            # The array is shared. A step shows whether it is overwritten too, or only a constant.
            with contextlib.suppress(Exception):  # The random action may be illegal.
                env.step(env.action_space.sample())
    if not all(map(np.array_equal, held, values)):
        raise UsageError(
            f"The copies of {name} reuse the array of their observation, so same-step autoreset would replace each "
            "episode's last observation by the next one's first. Use another autoreset_mode, or return a new array."
        )

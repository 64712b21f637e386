"""What `action_repeat` needs of a joint environment. Workers import this, so it needs no JAX.

Repeating keeps only the last observation. So a joint one must carry each agent's reward and signals since the action
began, and the last observation of any agent who has left since then.
"""

from typing import Any

import gymnasium
import numpy as np

from jaxrl.envs.nests import leaves_like, named_leaves, rebuild
from jaxrl.envs.teams.layout import GLOBAL, PRESENT, REPORT, REWARD, SIGNALS


def accumulate(so_far: Any, new: Any, acted: Any, is_first: Any, xp: Any) -> tuple[Any, Any]:
    """The joint observation after one more step of an action, and which agents were present when the action began."""
    present = so_far[REPORT][:, PRESENT] != 0
    acted = xp.where(is_first, present, acted)
    left = acted & ~present
    column = np.arange(so_far[REPORT].shape[1])
    earned = xp.where(xp.logical_not(is_first) & ((column == REWARD) | (column >= SIGNALS)), so_far[REPORT], 0)
    rows = {key: x for key, x in new.items() if key != GLOBAL} | {REPORT: new[REPORT] + earned}
    old = leaves_like(rows, {key: so_far[key] for key in rows}, "obs")
    pairs = zip(old, named_leaves(rows, "obs"), strict=True)
    return new | rebuild(rows, (xp.where(left, x.T, y.T).T for x, (_, y) in pairs)), acted


class Accumulating(gymnasium.Wrapper):
    """A joint environment whose observations accumulate over each run of `times` steps."""

    def __init__(self, env: gymnasium.Env, times: int) -> None:
        super().__init__(env)
        self._times = times

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._obs, info = self.env.reset(**kwargs)
        self._time, self._acted = 0, False
        return self._obs, info

    def step(self, action: Any) -> Any:
        obs, *outcome = self.env.step(action)
        self._obs, self._acted = accumulate(self._obs, obs, self._acted, self._time % self._times == 0, np)
        self._time += 1
        return self._obs, *outcome

"""The suites of teams. A step is one of the whole team."""

from typing import Any

import jax
import numpy as np

from benchmarks.suites.task import COPIES, Task
from benchmarks.suites.tasks.compiled import Player, player


def pettingzoo() -> Player:
    from mpe2 import simple_spread_v4

    envs = [simple_spread_v4.parallel_env() for _ in range(COPIES)]
    agents = envs[0].possible_agents
    actions = [dict(zip(agents, row, strict=True)) for row in np.random.default_rng(0).integers(5, size=(COPIES, 3))]
    for env in envs:
        env.reset()

    def play() -> int:
        for env, action in zip(envs, actions, strict=True):
            env.step(action)
            if not env.agents:
                env.reset()
        return COPIES

    return play


def jaxmarl() -> Player:
    import jaxmarl

    env = jaxmarl.make("MPE_simple_spread_v3")

    def step(state: Any, key: Any) -> Any:
        keys = jax.random.split(key, COPIES + 1)
        actions = dict(zip(env.agents, jax.random.randint(keys[0], (len(env.agents), COPIES), 0, 5), strict=True))
        return jax.vmap(env.step)(keys[1:], state[1], actions)[:2]

    return player(jax.vmap(env.reset), step)


MPE = "--num-envs 16 --epochs 4 --minibatches 4 --learning-rate 0.002 --entropy 0.01 --hidden 128,128 --activation relu"
MAPPO = f"--critic-only state --steps 1M --decay-steps 1M {MPE}"
TASKS = [
    Task("pettingzoo/mpe/simple_spread_v4", pettingzoo, "ppo", f"--steps 200k --decay-steps 200k {MPE}"),
    Task("jaxmarl/MPE_simple_spread_v3", jaxmarl, "ppo", MAPPO, "See [MAPPO against JaxMARL's](teams.md#results)."),
]

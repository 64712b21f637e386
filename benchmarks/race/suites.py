"""Each suite alone: `COPIES` copies that act at random, through its own API and with the resets that its trainers use.

A player plays a block of steps, waits for them, and returns how many it played over all copies. In a team, a step is
one of the whole team.
"""

from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

COPIES, STEPS = 32, 64
Player = Callable[[], int]


def compiled(reset: Callable[[Any], Any], step: Callable[[Any, Any], Any]) -> Player:
    """One `scan`, for `reset(keys)` and `step(state, key)` over all copies. The state holds the observations."""

    @jax.jit
    def block(state: Any, key: Any) -> Any:
        keys = jax.random.split(key, STEPS + 1)
        return jax.lax.scan(lambda state, key: (step(state, key), None), state, keys[1:])[0], keys[0]

    first = jax.jit(reset)(jax.random.split(jax.random.PRNGKey(0), COPIES))
    current = [jax.tree.map(lambda x: x.astype(x.dtype), first), jax.random.PRNGKey(1)]

    def play() -> int:
        current[:] = jax.block_until_ready(block(*current))
        return STEPS * COPIES

    return play


def among(mask: Any, key: Any) -> Any:
    return jax.random.categorical(key, jnp.where(mask, 0, -jnp.inf))


def physics(env: Any) -> Player:
    shape = COPIES, env.action_size
    return compiled(env.reset, lambda state, key: env.step(state, jax.random.uniform(key, shape, minval=-1, maxval=1)))


def playground() -> Player:
    from mujoco_playground import registry, wrapper

    return physics(wrapper.wrap_for_brax_training(registry.load("CartpoleBalance", config_overrides={"impl": "jax"})))


def brax() -> Player:
    from brax import envs

    return physics(envs.training.wrap(envs.get_environment("inverted_pendulum")))


def like_gymnax(env: Any) -> Player:
    def step(state: Any, key: Any) -> Any:
        keys = jax.random.split(key, COPIES + 1)
        return jax.vmap(env.step)(keys[1:], state[1], jax.random.randint(keys[0], (COPIES,), 0, env.num_actions))[:2]

    return compiled(jax.vmap(env.reset), step)


def craftax() -> Player:
    from craftax.craftax_env import make_craftax_env_from_name

    return like_gymnax(make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=True))


def gymnax() -> Player:
    import gymnax

    return like_gymnax(gymnax.make("Breakout-MinAtar")[0])


def jumanji() -> Player:
    import jumanji.wrappers

    env = jumanji.wrappers.VmapAutoResetWrapper(jumanji.make("Snake-v1"))
    return compiled(env.reset, lambda state, key: env.step(state[0], among(state[1].observation.action_mask, key)))


def pgx() -> Player:
    import pgx.experimental

    env = pgx.make("minatar-breakout")
    resetting = jax.vmap(pgx.experimental.auto_reset(env.step, env.init))

    def step(state: Any, key: Any) -> Any:
        keys = jax.random.split(key, COPIES + 1)
        return resetting(state, among(state.legal_action_mask, keys[0]), keys[1:])

    return compiled(jax.vmap(env.init), step)


def navix() -> Player:
    import navix

    env = navix.make("Navix-Empty-5x5-v0")
    shape, options = (COPIES,), len(env.action_set)
    return compiled(
        jax.vmap(env.reset), lambda now, key: jax.vmap(env.step)(now, jax.random.randint(key, shape, 0, options))
    )


def on_host(space: gymnasium.Space, step: Callable[[Any], Any]) -> Player:
    """A bare loop, for a `step` that is given an action for each copy. The actions are drawn in advance."""
    batches = [np.array([space.sample() for _ in range(COPIES)]) for _ in range(8)]

    def play() -> int:
        for actions in batches:
            step(actions)
        return len(batches) * COPIES

    return play


def registered(name: str, **kwargs: Any) -> Player:
    envs = [gymnasium.make(name, disable_env_checker=True, **kwargs) for _ in range(COPIES)]
    for env in envs:
        env.reset()

    def step(actions: np.ndarray) -> None:
        for env, action in zip(envs, actions, strict=True):
            if any(env.step(action)[2:4]):
                env.reset()

    return on_host(envs[0].action_space, step)


def control() -> Player:
    from dm_control import suite

    envs = [suite.load("cheetah", "run") for _ in range(COPIES)]  # Each resets itself on the step after its last.
    space = gymnasium.spaces.Box(-1, 1, envs[0].action_spec().shape, np.float64)
    return on_host(space, lambda actions: [env.step(action) for env, action in zip(envs, actions, strict=True)])


def pool(name: str) -> Player:
    import envpool

    envs = envpool.make_gymnasium(name, num_envs=COPIES)
    envs.reset()
    return on_host(envs.action_space, envs.step)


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

    return compiled(jax.vmap(env.reset), step)


PLAYERS: dict[str, Callable[[], Player]] = {
    "gymnax/Breakout-MinAtar": gymnax,
    "playground/CartpoleBalance": playground,
    "brax/inverted_pendulum": brax,
    "craftax/Craftax-Classic-Symbolic-v1": craftax,
    "jumanji/Snake-v1": jumanji,
    "pgx/minatar-breakout": pgx,
    "navix/Navix-Empty-5x5-v0": navix,
    "dm_control/cheetah-run": control,
    "ALE/Boxing-v5": lambda: registered("ale_py:ALE/Boxing-v5", obs_type="ram"),
    "envpool/CartPole-v1": lambda: pool("CartPole-v1"),
    "envpool/HalfCheetah-v4": lambda: pool("HalfCheetah-v4"),
    "MiniGrid-DoorKey-5x5-v0": lambda: registered("minigrid:MiniGrid-DoorKey-5x5-v0"),
    "FetchReach-v4": lambda: registered("gymnasium_robotics:FetchReach-v4"),
    "pettingzoo/mpe/simple_spread_v4": pettingzoo,
    "jaxmarl/MPE_simple_spread_v3": jaxmarl,
}

"""The compiled suites. Each is played in one `scan`, with the resets that its own trainers use."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.suites.task import COPIES, Task

STEPS = 64
Player = Callable[[], int]


def player(reset: Callable[[Any], Any], step: Callable[[Any, Any], Any]) -> Player:
    """For `reset(keys)` and `step(state, key)` over all copies. The state holds the observations."""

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
    return player(env.reset, lambda state, key: env.step(state, jax.random.uniform(key, shape, minval=-1, maxval=1)))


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

    return player(jax.vmap(env.reset), step)


def craftax() -> Player:
    from craftax.craftax_env import make_craftax_env_from_name

    return like_gymnax(make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=True))


def gymnax() -> Player:
    import gymnax

    return like_gymnax(gymnax.make("Breakout-MinAtar")[0])


def jumanji() -> Player:
    import jumanji.wrappers

    env = jumanji.wrappers.VmapAutoResetWrapper(jumanji.make("Snake-v1"))
    return player(env.reset, lambda state, key: env.step(state[0], among(state[1].observation.action_mask, key)))


def pgx() -> Player:
    import pgx.experimental

    env = pgx.make("minatar-breakout")
    resetting = jax.vmap(pgx.experimental.auto_reset(env.step, env.init))

    def step(state: Any, key: Any) -> Any:
        keys = jax.random.split(key, COPIES + 1)
        return resetting(state, among(state.legal_action_mask, keys[0]), keys[1:])

    return player(jax.vmap(env.init), step)


def navix() -> Player:
    import navix

    env = navix.make("Navix-Empty-5x5-v0")
    shape, options = (COPIES,), len(env.action_set)
    return player(
        jax.vmap(env.reset), lambda now, key: jax.vmap(env.step)(now, jax.random.randint(key, shape, 0, options))
    )


PUBLISHED_CRAFTAX = "90% of the best return after a billion steps of PPO (Matthews et al. 2024)"
WIDE = "--num-envs 32 --horizon 32 --epochs 4 --minibatches 4"
SNAKE = "--steps 500k --num-envs 32 --horizon 32 --epochs 2 --minibatches 4 --gamma 0.9 --entropy 0.01"
TASKS = [
    Task(
        "gymnax/Breakout-MinAtar", gymnax, "ppo", f"--steps 200k {WIDE}", "28 for the PPO checkpoint in gymnax's README"
    ),
    Task("playground/CartpoleBalance", playground, "ppo", f"--steps 500k {WIDE}", "The most is 1,000."),
    Task("brax/inverted_pendulum", brax, "ppo", f"--steps 200k {WIDE}", "The most is 1,000."),
    Task("craftax/Craftax-Classic-Symbolic-v1", craftax, "ppo", f"--steps 200k {WIDE}", PUBLISHED_CRAFTAX),
    Task("jumanji/Snake-v1", jumanji, "ppo", SNAKE),
    Task("pgx/minatar-breakout", pgx, "ppo", f"--steps 200k {WIDE}"),
    Task("navix/Navix-Empty-5x5-v0", navix, "ppo", f"--steps 100k {WIDE}", "The most is 1."),
]

"""The compiled suites, each played through its own API."""

import functools

import jax
import numpy as np

from tests.envs.adapters.cases.case import Case

jit = functools.cache(jax.jit)  # The copies share one compilation.
raw = jax.random.key_data


class Gymnax:
    def __init__(self):
        self.env, self.params = cartpole()

    def reset(self, key):
        obs, self.state = self.env.reset_env(key, self.params)
        return obs

    def step(self, action, key):
        _, self.state, reward, terminated, truncated, info = self.env.step(key, self.state, action, self.params)
        return info["final_observation"], reward, terminated, truncated, {}


@functools.cache
def cartpole():
    import gymnax

    env, params = gymnax.make("CartPole-v1")
    return env, params.replace(max_steps_in_episode=15)


class Physics:
    """Under the wrapper that gives both suites' trainers their time limit."""

    def __init__(self, build):
        self.env = build()

    def reset(self, key):
        self.state = jit(self.env.reset)(raw(key))
        self.state = jax.tree.map(np.asarray, self.state)
        return self.state.obs

    def step(self, action, key):
        self.state = state = jax.tree.map(np.asarray, jit(self.env.step)(self.state, action))
        cut = bool(state.info["truncation"])
        return state.obs, state.reward, state.done and not cut, cut, state.metrics


@functools.cache
def pendulum(auto_reset=False):
    from brax import envs

    return envs.create("inverted_pendulum", episode_length=12, auto_reset=auto_reset, backend="spring")


def balance():
    from mujoco_playground import registry

    return registry.load("CartpoleBalance", config_overrides={"impl": "jax", "episode_length": 7})


@functools.cache
def limited_balance():
    from brax.envs.wrappers.training import EpisodeWrapper

    return EpisodeWrapper(balance(), 7, 1)


class Craftax:
    def __init__(self):
        self.env = classic()
        self.params = self.env.default_params.replace(**CRAFTAX)

    def reset(self, key):
        obs, self.state = self.env.reset(raw(key), self.params)
        return obs

    def step(self, action, key):
        from craftax.craftax_classic.constants import BlockType

        obs, self.state, reward, done, info = self.env.step(raw(key), self.state, action, self.params)
        under = np.asarray(self.state.map)[tuple(np.asarray(self.state.player_position))]
        died = bool(self.state.player_health <= 0 or under == BlockType.LAVA.value)
        return obs, reward, died, done and not died, {name: x for name, x in info.items() if name != "discount"}


CRAFTAX = {"max_timesteps": 110, "spawn_zombie_base_chance": 0.5}


@functools.cache
def classic():
    from craftax.craftax_env import make_craftax_env_from_name

    return make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)


class Jumanji:
    """The same step of a task with a far longer limit tells whether the end was the limit's doing."""

    def __init__(self, name, limit=None, **kwargs):
        self.env = jumanji_task(name, **kwargs, **({"time_limit": limit} if limit else {}))
        self.endless = jumanji_task(name, **kwargs, **({"time_limit": 999} if limit else {}))

    def reset(self, key):
        self.state, timestep = jit(self.env.reset)(raw(key))
        return self.observe(timestep)

    def step(self, action, key):
        if self.env.action_spec.shape and not np.ndim(action):
            action = np.array(np.unravel_index(action, tuple(map(int, self.env.action_spec.num_values))), np.int32)
        over = bool(jit(self.endless.step)(self.state, action)[1].last())
        self.state, timestep = jit(self.env.step)(self.state, action)
        return self.observe(timestep), timestep.reward, over, timestep.last() and not over, timestep.extras

    def observe(self, timestep):
        mask = np.ravel(timestep.observation.action_mask)
        return timestep.observation._asdict() | {"action_mask": mask if mask.any() else ~mask}


@functools.cache
def jumanji_task(name, **kwargs):
    import jumanji

    return jumanji.make(name, **kwargs)


def wrapped_snake():
    from jumanji.wrappers import AutoResetWrapper

    return AutoResetWrapper(jumanji_task("Snake-v1", time_limit=12, num_rows=2, num_cols=2))


class Pgx:
    def __init__(self, name, limit):
        self.env, self.limit = pgx_game(name), limit

    def reset(self, key):
        self.state, self.time = jit(self.env.init)(raw(key)), 0
        return self.observe()

    def step(self, action, key):
        self.state, self.time = jit(self.env.step)(self.state, action, raw(key)), self.time + 1
        over, reward = bool(self.state.terminated), self.state.rewards[0]
        if self.limit is None:  # Freeway ends only by its clock.
            return self.observe(), reward, False, over, {}
        return self.observe(), reward, over, self.time == self.limit, {}

    def observe(self):
        return {"observation": self.state.observation, "action_mask": self.state.legal_action_mask}


@functools.cache
def pgx_game(name):
    import pgx

    return pgx.make(name)


class Navix:
    def __init__(self):
        self.reset_env, self.step_env = navix_functions()

    def reset(self, key):
        self.timestep = self.reset_env(raw(key))
        return self.timestep.observation

    def step(self, action, key):
        self.timestep = now = self.step_env(self.timestep, action)
        return now.observation, now.reward, now.is_termination(), now.is_truncation(), now.info


def obstacles():
    import navix

    return navix.make("Navix-Dynamic-Obstacles-5x5-v0", max_steps=8)


@functools.cache
def navix_functions():
    env = obstacles()
    return jax.jit(lambda key: env.reset(key)), jax.jit(lambda timestep, action: env.step(timestep, action))


CASES = [
    Case("gymnax/CartPole-v1", {"max_episode_steps": 15}, Gymnax, steps=80),
    Case(
        "playground/CartpoleBalance",
        {"max_episode_steps": 7},
        lambda: Physics(limited_balance),
        ends=["truncated"],
        instance=balance,
        tolerance=1e-4,
    ),
    Case(
        "brax/inverted_pendulum",
        {"max_episode_steps": 12, "backend": "spring"},
        lambda: Physics(pendulum),
        instance=lambda: pendulum(auto_reset=True),
        steps=80,
        tolerance=2e-3,
    ),
    Case("craftax/Craftax-Classic-Symbolic-v1", CRAFTAX, Craftax, steps=340),
    Case(
        "jumanji/Snake-v1",
        {"max_episode_steps": 12, "num_rows": 2, "num_cols": 2},
        lambda: Jumanji("Snake-v1", 12, num_rows=2, num_cols=2),
        steps=80,
        instance=wrapped_snake,
    ),
    Case("jumanji/Minesweeper-v0", {}, lambda: Jumanji("Minesweeper-v0"), ends=["terminated"]),
    Case("jumanji/Cleaner-v0", {"max_episode_steps": 9}, lambda: Jumanji("Cleaner-v0", 9), ends=["truncated"]),
    Case("pgx/minatar-breakout", {"max_episode_steps": 12}, lambda: Pgx("minatar-breakout", 12)),
    Case(
        "pgx/minatar-freeway",
        {},
        lambda: Pgx("minatar-freeway", None),
        ends=["truncated"],
        steps=2505,
        instance=lambda: pgx_game("minatar-freeway"),
    ),
    Case("pgx/2048", {"max_episode_steps": 100}, lambda: Pgx("2048", 100), steps=300),
    Case("navix/Navix-Dynamic-Obstacles-5x5-v0", {"max_episode_steps": 8}, Navix, instance=obstacles),
]

"""Small environments, agents and comparisons that the tests of the loop share."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

import jaxrl as rl
from jaxrl.training import rollouts

ROOT = Path(__file__).parents[2]
QUIET = {"progress": False}
SMALL_PPO = {"hidden": (8,), "num_envs": 4, "horizon": 8, "epochs": 2, "minibatches": 2}
SMALL_SAC = {"hidden": (8,), "batch_size": 8, "capacity": 48, "warmup": 10, "n_step": 1, "updates": 1}


@functools.cache
def pair(name, env_id, **keywords):
    """An agent and its environment. The same pair compiles once per process."""
    env = rl.make(env_id)
    return getattr(rl.agents, name)(env, **(SMALL_SAC if name == "sac" else SMALL_PPO) | keywords), env


def assert_identical(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for (path, x), y in zip(jax.tree.leaves_with_path(a), jax.tree.leaves(b), strict=True):
        np.testing.assert_array_equal(x, y, err_msg=jax.tree_util.keystr(path))


def assert_close(a, b, tolerance=1e-4):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance), a, b)


class Compilations:
    """Counts what XLA compiles inside a `with` block."""

    def __enter__(self):
        self.names = []
        jax.monitoring.register_event_duration_secs_listener(self._note)
        return self

    def __exit__(self, *error):
        jax.monitoring.unregister_event_duration_listener(self._note)

    def _note(self, event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            self.names.append(fun_name)


def launch(*arguments, **options):
    """Starts `python -m jaxrl ...` in a process of its own."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "jaxrl", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment, **options
    )


class Clock(rl.CompiledEnv):
    """The observation counts steps and each pays 1. At step `bad_at`, the reward or the observation goes bad."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, time_limit=None, bad=None, bad_at=100):
        self.time_limit, self.bad, self.bad_at = time_limit, bad, bad_at

    def reset(self, key):
        return 0, jnp.zeros(1)

    def step(self, t, action, key):
        t += 1
        obs = jnp.where((self.bad == "obs") & (t == self.bad_at), jnp.inf, jnp.full(1, t, float))
        return t, obs, jnp.where((self.bad == "reward") & (t == self.bad_at), jnp.nan, 1.0), False


class GymClock(gymnasium.Env):
    """The same in Gymnasium, where episodes terminate after `length` steps."""

    observation_space, action_space = Clock.observation_space, Clock.action_space

    def __init__(self, length=None, bad=None, bad_at=100):
        self.length, self.bad, self.bad_at = length, bad, bad_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        bad = self.bad if self.t == self.bad_at else None
        obs = np.full(1, np.inf if bad == "obs" else self.t, np.float32)
        return obs, np.nan if bad == "reward" else 1.0, self.t == self.length, False, {}


class Idle(rl.Learner):
    def update(self, train_state, batch, key):
        return train_state, rl.Aux({})


class Zero(rl.Actor):
    spaces: object

    def act(self, apply, step, obs, carry, key, *, greedy):
        return self.spaces.zero_action(len(jax.tree.leaves(obs)[0])), carry, {}


@functools.cache
def storing(num_envs=1):
    """An agent for the clocks that only fills its replay, and so compiles in a fraction of a recipe's time."""
    spaces, learner = Clock().spaces, rl.Replay(Idle(), capacity=48, batch_size=num_envs)
    return rl.Agent(spaces=spaces, networks=[], actor=Zero(spaces), learner=learner, num_envs=num_envs)


def jitted_chunk(agent, env):
    """The program that trains in a compiled environment, with the agent's floats as constants."""
    return jax.jit(functools.partial(rollouts.chunk, agent, env), donate_argnums=0)

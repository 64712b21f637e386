"""Small environments and checks for the tests of memory, curiosity and pixels."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxrl as rl
from jaxrl.training import rollouts


class Noise(rl.CompiledEnv):
    """Random observations in any space, and episodes of random length. Option 0 of a mask is never legal."""

    time_limit = 7

    def __init__(self, observation_space, action_space=None, ending=0.2):
        self.ending = ending
        self.observation_space, self.action_space = observation_space, action_space or spaces.Discrete(3)

    def reset(self, key):
        def draw(leaf):
            high = leaf.n if hasattr(leaf, "n") else leaf.high
            return (jax.random.uniform(key, leaf.shape) * high).astype(leaf.dtype)

        obs = jax.tree.map(draw, self.spaces.obs)
        return (), obs | {"action_mask": jnp.array([0, 1, 1])} if self.spaces.masked else obs

    def step(self, state, action, key):
        return *self.reset(key), jax.random.normal(key), jax.random.bernoulli(jax.random.fold_in(key, 1), self.ending)


def experience(agent, env, count):
    """The first train state, and the trajectories, metrics and last train state of `count` rollouts and updates."""

    def turn(loop, _):
        loop, trajectory = rollouts.collect(agent, env, loop)
        train_state, metrics = agent.update(loop.train_state, trajectory, loop.key)
        return loop.replace(train_state=train_state, key=jax.random.fold_in(loop.key, 1)), (trajectory, metrics)

    def run():
        first = rollouts.start(agent, env, np.uint32(0))
        last, (trajectories, metrics) = jax.lax.scan(turn, first, length=count)
        return first.train_state, trajectories, metrics, last.train_state

    return jax.device_get(jax.jit(run)())


def assert_resumes_and_loads_exactly(agent, env, folder):
    """Stops a run half way, and returns the policy that is loaded from its folder once it has finished."""
    steps, options = 2 * agent.rollout_steps, {"progress": False, "eval_every": 0, "tensorboard": False}
    whole = rl.train(agent, env, steps=2 * steps, **options)
    half = rl.train(agent, env, steps=steps, out=folder, **options)
    assert not jax.tree.all(jax.tree.map(np.array_equal, half.state.params, whole.state.params))
    rl.train(agent, env, steps=2 * steps, out=folder, **options)
    loaded = rl.load(folder)
    jax.tree.map(np.testing.assert_array_equal, loaded.state, whole.state)
    return loaded.policy, whole.policy

"""Trajectories, an objective and a learner whose results can be worked out by hand."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl as rl

KEY = jax.random.key(0)
X = rl.Scalar("x", 0.0, positive=False)


def close(actual, expected, atol=1e-5):
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=1e-5, atol=atol)


def same(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def counter(steps, envs=1, *, reward=None, terminated=False, truncated=False, **extras):
    """A `[steps, envs]` trajectory that observes `t + 100 * env`, and by default pays the same."""

    def full(x, dtype):
        return np.broadcast_to(np.atleast_2d(np.asarray(x, dtype).T).T, obs.shape)

    obs = (np.arange(steps)[:, None] + 100 * np.arange(envs)).astype(np.float32)
    reward = full(obs if reward is None else reward, np.float32)
    extras = {name: full(x, bool if name == "mask" else np.float32) for name, x in extras.items()}
    flags = full(terminated, bool), full(truncated, bool)
    return rl.Transition(obs, np.zeros(obs.shape, np.int32), reward, obs + 1, *flags, extras)


def learn(learner, *batches, params=None, state=None):
    """The train state after all the batches, and the metrics of each."""
    train_state = jax.jit(learner.init)(rl.TrainState(params or {}, state or {}), batches[0])
    update, reports = jax.jit(learner.update), []
    for index, batch in enumerate(batches):
        train_state, aux = update(train_state, batch, jax.random.key(index))
        reports.append(jax.device_get(aux.metrics))
    return jax.device_get(train_state), reports


def x_at(value):
    return {"x": {"~": {"value": np.float32(value)}}}


def x_of(train_state, name="x"):
    return train_state.params[name]["~"]["value"]


class Pull(rl.Objective):
    """`(x - reward)^2 / 2`."""

    scalar: rl.Network = X

    def per_sample(self, apply, batch, key):
        error = batch.reward - apply(self.scalar)
        return error**2 / 2, {"td_error": error}


class Spy(rl.Learner):
    """Keeps the batches that it is given. It reports each reward as a TD error."""

    room: int = 1

    def init(self, train_state, batch):
        seen = jax.tree.map(lambda x: jnp.zeros((self.room, *x.shape), x.dtype), batch)
        return train_state.with_new_slot("spy", (jnp.int32(0), seen))

    def update(self, train_state, batch, key):
        calls, seen = train_state.slots["spy"]
        seen = jax.tree.map(lambda held, x: held.at[calls % self.room].set(x), seen, batch)
        aux = rl.Aux({"spy/calls": calls + 1.0}, {"td_error": batch.reward})
        return train_state.with_slot("spy", (calls + 1, seen)), aux


def spied(train_state):
    """The batches that the spy was given, along a new first axis."""
    calls, seen = train_state.slots["spy"]
    return seen[: int(calls)]

"""Trajectories against a plain loop, and their gradients against finite differences."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box

import jaxrl as rl
from jaxrl.core import Apply
from jaxrl.core.network import FIRST_LAYERS
from jaxrl.envs.compiled.vmapped import Vmapped
from tests.objectives.tables import KEY, batch_of, close, floats, table

PENDULUM = rl.make("jaxrl/Pendulum-v1")
PUSH = table("policy", lambda push, obs: push + 0 * obs)
GAIN = table("model", lambda gain, obs, action: obs + gain * action)


class Line(rl.CompiledEnv):
    """It starts at 0, moves by 0 to 4, is paid its position, and terminates beyond 10."""

    observation_space, action_space, time_limit = Box(0, 20, (1,)), Box(0, 4, (1,)), 3

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, state, action, key):
        return state + action, state + action, (state + action)[0], (state + action)[0] > 10, False, {"x": state[0]}


class Halving(Line):
    def reset_from(self, state, key):
        return state / 2, state / 2


def by_hand(x, move, steps, kept):
    rows, time = [], 0
    for step in range(steps):
        over, late = x + move > 10, time == 2
        rows.append((x, x + move, over, late or (step == steps - 1 and not over), time))
        x, time = (kept * (x + move), 0) if over or late else (x + move, time + 1)
    return np.array(rows, np.float32)


def unrolled(params, world, start, steps, policy=PUSH, state=None, **keywords):
    return rl.unroll(Apply(params, state, KEY), policy, world, start, KEY, steps=steps, **keywords)


@pytest.mark.parametrize(("env", "kept"), [(Line(), 0), (Halving(), 0.5), (Vmapped(Halving()), 0.5)])
def test_an_environment_is_stepped_in_its_units_and_starts_again(env, kept):
    def total(push):
        path, _ = unrolled({"policy": push}, env, (floats([[0], [8]]),) * 2, 5)
        return path.reward.sum(), path

    slope, path = jax.jit(jax.grad(total, has_aux=True))(0.5)  # The action 0.5 moves by 3.
    columns = path.obs[..., 0], path.next_obs[..., 0], path.terminated, path.truncated, path.extras["depth"]
    close(np.stack(columns, -1), np.stack([by_hand(x, 3, 5, kept) for x in (0, 8)], 1))
    assert np.all(path.action == 0.5) and list(path.extras) == ["depth"]
    more, less = (sum(by_hand(x, move, 5, kept)[:, 1].sum() for x in (0, 8)) for move in (3.0625, 2.9375))
    close(slope, (more - less) * 16)


def test_it_goes_on_where_it_stopped_with_the_time_limit():
    _, end = unrolled({"policy": -0.5}, Line(), 1, 2)
    path, _ = unrolled({"policy": -0.5}, Line(), end, 3)
    assert path.obs.ravel().tolist() == [2, 0, 1] and path.truncated.ravel().tolist() == [True, False, True]


def model(apply, obs, action, key):
    next_obs = apply(GAIN, obs, action)
    return next_obs, jnp.sqrt(4.25 - obs[:, 0]), next_obs[:, 0] > 4  # There is no reward after the end.


def test_a_model_masks_what_follows_an_end_and_trains_unless_told_not_to():
    def total(params, train):
        path, _ = unrolled(params, model, floats([[0.25], [3.25]]), 3, train=train)
        return path.reward.sum(), path

    params = {"policy": 0.5, "model": 2.0}
    grads, path = jax.grad(total, has_aux=True)(params, True)
    close(path.reward, np.sqrt([[4, 1], [3, 0], [2, 0]]))
    assert path.mask.T.tolist() == [[True] * 3, [True, False, False]]
    assert path.truncated.T.tolist() == [[False, False, True], [False] * 3]
    slope = -1 / (2 * 3**0.5) - 2 / (2 * 2**0.5)
    close(floats([grads["policy"], grads["model"]]), [2 * slope, 0.5 * slope])
    assert jax.grad(total, has_aux=True)(params, False)[0] == {"policy": 0, "model": 0}


def test_the_policy_reads_observations_through_its_first_layer():
    state = {FIRST_LAYERS: {"policy": jax.tree_util.Partial(lambda state, obs: obs / 4 - 0.5)}}
    path, _ = unrolled({"policy": ()}, Line(), 1, 2, table("policy", lambda _, obs: obs), state)
    assert path.next_obs.ravel().tolist() == [1, 2.5]


def test_the_gradient_through_pendulum_is_the_finite_difference():
    policy = table("policy", lambda w, obs: rl.SquashedNormal(obs @ w[:3, None], w[3]))

    @jax.jit
    def soft_return(w):
        path, _ = unrolled({"policy": w}, PENDULUM, 2, 6, policy)
        return jnp.sum(path.reward - path.extra("log_prob"))

    w = floats([0.3, -0.4, 0.1, 0.5])
    differences = [(soft_return(w + step) - soft_return(w - step)) / 0.02 for step in 0.01 * np.eye(4, dtype="f")]
    np.testing.assert_allclose(jax.grad(soft_return)(w), differences, rtol=0.01)


class Cost(rl.Objective):
    policy: rl.Network

    def per_sample(self, apply, batch, key):
        states = jax.random.uniform(key, (*batch.shape, 2), minval=-0.2, maxval=0.2)
        obs = jnp.stack([jnp.cos(states[:, 0]), jnp.sin(states[:, 0]), states[:, 1]], -1)
        return -rl.unroll(apply, self.policy, PENDULUM, (states, obs), key, steps=30)[0].reward.sum(0), {}


def test_gradients_through_pendulum_teach_it_to_balance():
    learner = rl.Minimize(Cost(table("policy", lambda w, obs: jnp.tanh(obs[:, 1:] @ w))), optax.adam(0.2))

    def update(now, key):
        now, aux = learner.update(now, batch_of(16), key)
        return now, aux.metrics["cost/loss"]

    now = learner.init(rl.TrainState({"policy": jnp.zeros((2, 1))}, {}), batch_of(16))
    _, costs = jax.lax.scan(update, now, jax.random.split(KEY, 60))
    assert costs[0] > 50 and costs[-1] < 0.5


COIN = table("policy", lambda _, obs: distrax.Categorical(jnp.zeros((len(obs), 2))))


def test_discrete_actions_are_drawn_anew_at_each_step():
    path, _ = unrolled({"policy": ()}, rl.make("jaxrl/CartPole-v1"), 1, 12, COIN, train=False)
    assert set(path.action.ravel().tolist()) == {0, 1}


@pytest.mark.parametrize(
    ("world", "start", "policy", "message"),
    [
        (Line(), floats([[0]]), PUSH, "from observations alone"),
        (Line(), 0, PUSH, "1 or more episodes"),
        (model, 2, PUSH, "cannot begin an episode"),
        (GAIN, floats([[0]]), PUSH, "a compiled environment, or a function"),
        (lambda apply, obs, action, key: (obs, obs), floats([[0]]), PUSH, "The model returned shapes"),
        (Line(), 1, COIN, "train=False"),
    ],
)
def test_what_cannot_work_is_refused(world, start, policy, message):
    with pytest.raises(rl.UsageError, match=message):
        unrolled({"policy": 0.0}, world, start, 2, policy)

import functools
import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FrameStackObservation

import jaxrl as rl
from jaxrl.core.errors import UsageError
from jaxrl.envs.compiled import batched
from jaxrl.envs.make import make, remake
from jaxrl.envs.rendering import frame_rate
from jaxrl.training.run import recorded_env
from tests.envs.support import Counter, Masked, rollout


class Paid(Counter):
    """Pays `t` at step `t`, and reports it in `info`."""

    def step(self, action):
        obs, _, terminated, truncated, _ = super().step(action)
        return obs, self.t, terminated, truncated, {"t": self.t}


class CompiledPaid(rl.CompiledEnv):
    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, state, action, key):
        t = jnp.where(state >= self.length, jnp.nan, state + 1)  # Nothing after the end may leak out.
        return t, t, t[0], t[0] == self.length, False, {"t": t[0]}


class Repeats(Counter):
    def __init__(self, action_repeat=4):
        super().__init__(length=action_repeat)


def hosted(env, n=1, steps=4):
    """Each copy's `(obs, next_obs, reward, terminated, truncated)`, and the `t` of every last `info`."""
    rows, infos = [], []
    with env.open(n, 0) as stepper:
        for _ in range(steps):
            obs, (next_obs, *rest, mask) = stepper.obs, stepper.step(np.zeros(n, np.int32))
            assert mask is None and not env.masks_steps
            rows.append(list(zip(obs[:, 0], next_obs[:, 0], *rest, strict=True)))
            infos += [info["t"] for info in stepper.infos]
    return [list(copy) for copy in zip(*rows, strict=True)], infos


def compiled(env, steps=4):
    rows, infos, keys = [], [], jax.random.split(jax.random.key(0), 1)
    copies = first = batched.start(env, keys)
    for _ in range(steps):
        copies, x = batched.advance(env, copies, jnp.zeros(1, int), keys)
        rows.append(tuple(y.item() for y in (x.obs, x.next_obs, x.reward, x.terminated, x.truncated)))
        if x.ended[0]:
            copies, infos = first, [*infos, x.extras[batched.INFO]["t"].item()]
    return [rows], infos


ENDS_AT_4 = [(0, 3, 1 + 2 + 3, False, False), (3, 4, 4, True, False)] * 2
CUT_AT_5 = [(0, 3, 1 + 2 + 3, False, False), (3, 5, 4 + 5, False, True)] * 2


@pytest.mark.parametrize(("kind", "play"), [(Paid, hosted), (CompiledPaid, compiled)])
def test_rewards_are_summed_up_to_the_episodes_end(kind, play):
    assert play(make(kind, length=4, action_repeat=3)) == ([ENDS_AT_4], [4, 4])
    limited = make(kind, length=6, action_repeat=3, max_episode_steps=5)
    assert play(limited) == ([CUT_AT_5], [5, 5]) and limited.spaces.time_limit == 2


def test_workers_repeat_too():
    assert hosted(make(Paid, length=4, action_repeat=3, workers=1)) == ([ENDS_AT_4], [4, 4])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, functools.partial(AsyncVectorEnv, context="spawn")])
@pytest.mark.slow
def test_each_copy_of_a_vector_starts_its_next_episode_afresh(kind, mode):
    lengths = [(4, "terminated"), (5, "truncated"), (1, "terminated"), (3, "terminated")]
    vector = kind(
        [functools.partial(Paid, *x) for x in lengths][: 4 if kind is SyncVectorEnv else 2], autoreset_mode=mode
    )
    try:
        rows, infos = hosted(make(vector, action_repeat=3), vector.num_envs)
    finally:
        vector.close()
    assert rows == [ENDS_AT_4, CUT_AT_5, [(0, 1, 1, True, False)] * 4, [(0, 3, 6, True, False)] * 4][: len(rows)]
    assert infos == ([1, 3, 4, 5, 1, 3] if kind is SyncVectorEnv else [4, 5]) * 2


def test_wrappers_see_the_repeated_steps():
    env = make(Counter, length=9, action_repeat=2, wrappers=[functools.partial(FrameStackObservation, stack_size=2)])
    with env.open(1, 0) as stepper:
        assert rollout(env, stepper, 1, 2)[-1][1].ravel().tolist() == [2, 4]
    outer = make("Pendulum-v1", action_repeat=3, wrappers=["gymnasium.wrappers:TimeLimit(max_episode_steps=50)"])
    assert (make("Pendulum-v1", action_repeat=3).spaces.time_limit, outer.spaces.time_limit) == (67, 50)


def test_an_environment_that_takes_the_keyword_is_given_it(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Repeats-v0", gymnasium.envs.registration.EnvSpec("Repeats-v0", Repeats))
    for env in (make(Repeats, action_repeat=2), remake(make("Repeats-v0", action_repeat=2).source)):
        with env.open(1, 0) as stepper:
            assert [outcome.terminated[0] for outcome, _ in rollout(env, stepper, 1, 2)] == [False, True]


@pytest.mark.parametrize(
    ("build", "repeat", "message"),
    [
        (lambda: "CartPole-v1", 0, "action_repeat must be an integer of 1 or more"),
        (lambda: functools.partial(Masked, "info"), 2, "has an action mask"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), 2, "which CartPoleVectorEnv does not promise"),
        (lambda: make("CartPole-v1"), 2, "already made"),
    ],
)
def test_refusals(build, repeat, message):
    with pytest.raises(UsageError, match=message):
        make(build(), action_repeat=repeat)


@pytest.mark.slow
def test_a_run_folder_records_it(tmp_path):
    def train(out, **options):
        env = make("jaxrl/CartPole-v1", **options)
        agent = rl.agents.a2c(env, hidden=(4,), num_envs=2, horizon=4)
        return rl.train(agent, env, steps=8, out=tmp_path / out, eval_episodes=1, progress=False)

    run = train("repeated", action_repeat=2)
    env = recorded_env(tmp_path / "repeated")
    assert json.loads(env.arguments) == {"action_repeat": 2} and env.spaces.time_limit == 250
    scores = rl.evaluate(run.policy, env, episodes=20)
    np.testing.assert_array_equal(scores.lengths, np.ceil(scores.returns / 2))
    assert frame_rate(env) == 25
    train("plain")
    with pytest.raises(UsageError, match="action_repeat"):
        train("plain", action_repeat=2)

import jax
import numpy as np
import pytest

from jaxrl.core.errors import UsageError
from jaxrl.envs.make import make, remake

gymnax = pytest.importorskip("gymnax")


@pytest.mark.parametrize(("name", "action", "terminates"), [("CartPole-v1", 1, True), ("Pendulum-v1", [0.5], False)])
def test_an_episode_matches_gymnax_to_its_true_final_observation(name, action, terminates):
    theirs, params = gymnax.make(name)
    params, key, action = params.replace(max_steps_in_episode=15), jax.random.key(0), np.array(action)
    env = make(f"gymnax/{name}", max_episode_steps=15)
    state, _ = jax.jit(env.reset)(key)
    step, their_state, steps, ended = jax.jit(env.step), state, 0, False
    while not ended:
        state, *ours = step(state, action, key)
        _, their_state, *expected, info = theirs.step(key, their_state, action, params)
        for a, b in zip(ours, [info["final_observation"], *expected], strict=True):
            np.testing.assert_allclose(a, b, atol=1e-5)
        steps, ended = steps + 1, ours[2] or ours[3]
    assert (ours[2], ours[3], steps == 15) == (terminates, not terminates, not terminates)


def test_keywords_reach_the_params_and_the_constructor():
    assert remake(make("gymnax/CartPole-v1", gravity=3.0).source).params.gravity == 3
    assert make("gymnax/Catch-bsuite", rows=7).spaces.obs.shape == (7, 5)
    theirs, params = gymnax.make("Pendulum-v1")
    assert make(theirs, params=params.replace(max_steps_in_episode=9)).spaces.time_limit == 9


def test_unknown_names_get_the_nearest():
    with pytest.raises(UsageError, match="gymnax/Breakout-MinAtar"):
        make("gymnax/Breakout")
    with pytest.raises(UsageError, match="'gravity'"):
        make(gymnax.make("CartPole-v1")[0], gravty=1.0)

import jax
import numpy as np
import pytest

from jaxrl.envs.make import make, remake
from jaxrl.errors import UsageError
from tests.envs.support import too_old

pytestmark = pytest.mark.suite
gymnax = pytest.importorskip("gymnax")
needs_gymnax_1 = pytest.mark.skipif(too_old("gymnax"), reason="needs gymnax 1.1")


def test_a_gymnax_that_hides_time_limits_is_refused_by_name(monkeypatch):
    for kind in type(gymnax.make("CartPole-v1")[0]).__mro__:
        if "is_truncated" in vars(kind):
            monkeypatch.delattr(kind, "is_truncated")
    with pytest.raises(UsageError, match=r"gymnax/CartPole-v1 needs gymnax 1\.1 or later"):
        make("gymnax/CartPole-v1")


@pytest.mark.parametrize(("name", "action", "terminates"), [("CartPole-v1", 1, True), ("Pendulum-v1", [0.5], False)])
@needs_gymnax_1
def test_an_episode_matches_gymnax_to_its_true_final_observation(name, action, terminates):
    theirs, params = gymnax.make(name)
    params, key, action = params.replace(max_steps_in_episode=15), jax.random.key(0), np.array(action)
    env = make(f"gymnax/{name}", max_episode_steps=15)
    state, _ = jax.jit(env.reset)(key)
    step, their_state, steps, ended = jax.jit(env.step), state, 0, False
    while not ended:
        state, *ours, _ = step(state, action, key)
        _, their_state, *expected, info = theirs.step(key, their_state, action, params)
        for a, b in zip(ours, [info["final_observation"], *expected], strict=True):
            np.testing.assert_allclose(a, b, atol=1e-5)
        steps, ended = steps + 1, ours[2] or ours[3]
    assert (ours[2], ours[3], steps == 15) == (terminates, not terminates, not terminates)


@needs_gymnax_1
def test_keywords_reach_the_params_and_the_constructor():
    assert remake(make("gymnax/CartPole-v1", gravity=3.0).source).params.gravity == 3
    assert make("gymnax/Catch-bsuite", rows=7).spaces.obs.shape == (7, 5)
    theirs, params = gymnax.make("Pendulum-v1")
    assert make(theirs, params=params.replace(max_steps_in_episode=9)).spaces.time_limit == 9


@needs_gymnax_1
def test_unknown_names_get_the_nearest():
    with pytest.raises(UsageError, match="gymnax/Breakout-MinAtar"):
        make("gymnax/Breakout")
    with pytest.raises(UsageError, match="'gravity'"):
        make(gymnax.make("CartPole-v1")[0], gravty=1.0)


@needs_gymnax_1
def test_wrappers_apply_up_to_the_true_final_observation():
    from gymnax.wrappers.purerl import FlattenObservationWrapper, LogWrapper

    theirs, key = gymnax.make("Catch-bsuite")[0], jax.random.key(0)
    plain, wrapped = make(theirs), make(LogWrapper(FlattenObservationWrapper(theirs)))
    (state, _), (wrapped_state, _), ended, steps = plain.reset(key), wrapped.reset(key), False, 0
    while not ended:
        state, obs, reward, ended, *_ = plain.step(state, 1, key)
        wrapped_state, flat, *_, info = wrapped.step(wrapped_state, 1, key)
        np.testing.assert_array_equal(flat, obs.ravel())
        steps += 1
    assert (info["returned_episode_lengths"], info["returned_episode_returns"]) == (steps, reward)

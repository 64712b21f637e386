"""Every adapter against the real package. A new one is covered by a `Case` in a file of `cases/`."""

import importlib
import importlib.util
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.cli.main import main
from jaxrl.envs import suites
from jaxrl.envs.codec import decode_action, encode_obs
from jaxrl.envs.compiled import batched
from jaxrl.envs.env import CompiledEnv
from tests.envs.support import random_actions, too_old

FILES = sorted(Path(__file__).with_name("cases").glob("*.py"))
MODULES = [importlib.import_module(f"tests.envs.adapters.cases.{path.stem}") for path in FILES]
CASES = [case for module in MODULES for case in getattr(module, "CASES", ())]
COPIES = 3


def each(cases):
    """Only a suite that is absent or too old is skipped. One that is installed and does not import is a failure."""

    def marks(case):
        modules = suites.of_id(case.id).modules
        absent = [name for name in modules if not importlib.util.find_spec(name.split(".")[0]) or too_old(name)]
        return [pytest.mark.suite, pytest.mark.skipif(bool(absent), reason=f"needs {absent}")]

    return pytest.mark.parametrize("case", [pytest.param(case, id=case.id, marks=marks(case)) for case in cases])


def one_of_each_suite():
    return {suites.of_id(case.id).prefix: case for case in reversed(CASES)}.values()


def legal_actions(spaces, obs, rng):
    if not spaces.masked:
        return random_actions(spaces, rng, COPIES)
    mask = np.reshape(obs["action_mask"], (COPIES, -1)) != 0
    parts = np.split(rng.random(mask.shape) + mask, np.cumsum(spaces.choices)[:-1], axis=1)
    action = np.stack([part.argmax(1) for part in parts], 1).astype(np.int32)
    return action[:, 0] if spaces.discrete else action


def play_compiled(env, steps):
    """The first seeds, and for each step its transition, its keys, those of any resets and each copy's last info."""
    rng, keys = np.random.default_rng(0), list(jax.random.split(jax.random.key(0), (2 * steps + 1, COPIES)))
    copies, step = jax.jit(batched.start, static_argnums=0)(env, keys[-1]), jax.jit(batched.step, static_argnums=0)
    played = []
    for drawn in zip(keys[:steps], keys[steps:-1], strict=True):
        copies, transition = step(env, copies, legal_actions(env.spaces, copies.obs, rng), drawn)
        transition = jax.device_get(transition)
        infos = [row(transition.extras.get(batched.INFO, {}), i) for i in range(COPIES)]
        played.append((transition, *drawn, infos))
    return keys[-1], played


def play_hosted(env, steps):
    """The same, for an environment that is stepped in Python."""
    rng, played, nothing = np.random.default_rng(0), [], [None] * COPIES
    with env.open(COPIES, 0) as stepper:
        for _ in range(steps):
            obs, action = stepper.obs, legal_actions(env.spaces, stepper.obs, rng)
            next_obs, reward, terminated, truncated, real, _ = stepper.step(action)
            extras = {} if real is None else {"mask": real}
            transition, last = (
                rl.Transition(obs, action, reward, next_obs, terminated, truncated, extras),
                iter(stepper.infos),
            )
            infos = [next(last, {}) if ended else {} for ended in terminated | truncated]
            played.append((transition, nothing, nothing, infos))
        return stepper._seeds().tolist(), played


def row(tree, i):
    return jax.tree.map(lambda x: x[i], tree)


def assert_conforms(case, env):
    seeds, played = (play_compiled if isinstance(env, CompiledEnv) else play_hosted)(env, case.steps)

    def assert_close(ours, theirs, what):
        for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
            a, b = np.asarray(a, float), np.asarray(b, float)
            np.testing.assert_allclose(a, b, case.tolerance, case.tolerance, err_msg=what)

    ends, episodes = set(), 0
    for i in range(COPIES):
        reference, length = case.reference(), 0
        obs = reference.reset(seeds[i])
        for t, (transitions, keys, reset_keys, infos) in enumerate(played):
            ours, where = row(transitions, i), f"at step {t} of copy {i}"
            if not ours.extras.get("mask", True):
                assert length == 0, f"a step inside an episode is left out {where}"
                continue
            assert_close(ours.obs, encode_obs(env.spaces, obs), f"obs {where}")
            obs, reward, terminated, truncated, info = reference.step(decode_action(env.spaces, ours.action), keys[i])
            length += 1
            assert_close(ours.next_obs, encode_obs(env.spaces, obs), f"next_obs {where}")
            assert_close(ours.reward, reward, f"reward {where}")
            assert (ours.terminated, ours.terminated | ours.truncated) == (terminated, terminated or truncated), where
            if terminated or truncated:
                assert ours.discount(0.5) == (0 if terminated else 0.5), f"only a time limit bootstraps {where}"
                assert terminated or length == env.spaces.time_limit, f"the time limit is not as declared {where}"
                assert_close({name: infos[i][name] for name in info}, dict(info), f"info {where}")
                ends.add("terminated" if terminated else "truncated")
                obs, length, episodes = reference.reset(reset_keys[i]), 0, episodes + 1
    assert ends >= set(case.ends) and episodes >= COPIES


@each(CASES)
def test_a_trajectory_is_the_suites_own_across_episodes(case):
    assert_conforms(case, rl.make(case.id, **case.keywords))


@each([case for case in CASES if case.instance])
def test_the_suites_own_object_gives_the_same(case):
    assert_conforms(case, rl.make(case.instance()))


@each(one_of_each_suite())
def test_a_run_folder_resumes_evaluates_and_loads(case, tmp_path, capsys):
    env = rl.make(case.id, **case.keywords)
    agent = rl.agents.a2c(env, hidden=(8,), num_envs=COPIES, horizon=4)
    quiet = {"eval_every": 0, "progress": False}
    whole = rl.train(agent, env, steps=48, **quiet)
    rl.train(agent, env, steps=24, out=tmp_path, **quiet)
    rl.train(agent, env, steps=48, out=tmp_path, **quiet)
    loaded = rl.load(tmp_path)
    assert loaded.state.step == whole.state.step
    if isinstance(env, CompiledEnv):  # Others resume exactly only if their episodes can be replayed.
        jax.tree.map(np.testing.assert_array_equal, loaded.policy.params, whole.policy.params)
    capsys.readouterr()
    assert main(["eval", str(tmp_path), "--episodes", "2", "--seed", "5", "--json"]) == 0
    expected = rl.evaluate(loaded.policy, env, episodes=2, seed=5)
    assert json.loads(capsys.readouterr().out)["mean_return"] == pytest.approx(expected.mean_return)

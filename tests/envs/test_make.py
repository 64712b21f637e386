import json
import re
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import FlattenObservation

from jaxrl.envs.env import CompiledEnv, GymEnv
from jaxrl.envs.make import make, remake
from jaxrl.errors import UsageError
from tests.envs.support import Counter, rollout

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("Cartpol-v1", {}, "Did you mean 'CartPole-v1'?"),
        ("Pendulum-v0", {}, "Did you mean 'Pendulum-v1'?"),
        ("LunarLander-v2", {}, "Did you mean 'LunarLander-v3'?"),
        ("Hopper-v3", {}, "Did you mean 'Hopper-v5'?"),
        ("jaxrl/tmaze", {}, "Did you mean 'jaxrl/TMaze-v0'?"),
        ("", {}, "Unknown environment"),
        ("no_such_module:Thing-v0", {}, "No module named 'no_such_module'"),
        ("envs/mine.py:Thing", {}, "not a module name"),
        ("tests.envs.support:Countr", {}, "Did you mean 'tests.envs.support:Counter'?"),
        ("Pendulum-v1", {"gravity": 1}, "unexpected keyword argument 'gravity'"),
        ("jaxrl/CartPole-v1", {"gravity": 1}, "takes no arguments"),
        ("jaxrl/TMaze-v0", {"length": 0}, "length must be an integer of 1 or more"),
        ("jaxrl/CartPole-v1", {"workers": 2}, "workers does not apply to a compiled environment"),
        ("CartPole-v1", {"workers": -1}, "workers must be an integer of 0 or more"),
        ("CartPole-v1", {"max_episode_steps": 2.5}, "max_episode_steps must be an integer"),
        ("CartPole-v1", {"action_mask": True}, "This environment has none"),
        ("CartPole-v1", {"wrappers": ["FlattenObservation"]}, "Expected module:Name"),
        ("CartPole-v1", {"wrappers": ["gymnasium.wrappers:FlatObservation"]}, "Did you mean 'FlattenObservation'?"),
        ("CartPole-v1", {"wrappers": ["gymnasium.wrappers:TimeLimit"]}, "missing 1 required"),
        ("CartPole-v1", {"wrappers": [lambda env: None]}, "must return a Gymnasium environment"),
        (Counter(), {}, "Give make a function"),
        (lambda: None, {}, "Cannot make an environment from NoneType"),
    ],
)
def test_bad_input_gets_one_line(env, kwargs, message):
    with pytest.raises(UsageError, match=re.escape(message)) as caught:
        make(env, **kwargs)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("name", "extra"), [("Hopper-v5", "mujoco"), ("gymnax/CartPole-v1", "gymnax")])
def test_a_missing_extra_is_named(name, extra, monkeypatch):
    for module in [module for module in sys.modules if module.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(UsageError, match=f"needs the {extra} extra"):
        make(name)


def test_old_and_missing_versions_build_without_warnings():
    assert make("CartPole-v0").spaces.time_limit == 200
    assert make("CartPole").source["id"] == "CartPole-v1"


def test_a_source_rebuilds_the_environment():
    wrappers = ["gymnasium.wrappers:TimeAwareObservation", FlattenObservation]
    env = make("Pendulum-v1", g=2.0, wrappers=wrappers, max_episode_steps=300)
    twin = remake(json.loads(json.dumps(env.source)))
    assert twin.source == env.source and (twin.spaces.obs.shape, twin.spaces.time_limit) == ((4,), 300)
    with env.open(1, 0) as a, twin.open(1, 0) as b:
        np.testing.assert_equal(rollout(env, a, 1, 3), rollout(twin, b, 1, 3))
    assert remake(make("jaxrl/TMaze-v0", length=3).source).length == 3


def test_objects_have_no_source():
    assert make(Counter).source is None
    assert make("CartPole-v1", wrappers=[lambda env: env]).source is None
    assert make("Pendulum-v1", g=np.float32(2)).source is None


def test_a_module_registers_or_names_an_environment(tmp_path, monkeypatch):
    code = "import gymnasium\nfrom tests.envs.support import Counter\ngymnasium.register('Count-v0', Counter)"
    (tmp_path / "my_counters.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        for name in ("my_counters:Count-v0", "my_counters:Counter"):
            env = make(name, length=1)
            with env.open(1, 0) as stepper:
                assert env.source["id"] == name and stepper.step(np.zeros(1, np.int32)).terminated.all()
    finally:
        del gymnasium.registry["Count-v0"]


def test_a_made_environment_is_returned_unchanged():
    for env in (make("CartPole-v1"), make("jaxrl/CartPole-v1")):
        assert make(env) is env
    with pytest.raises(UsageError, match="already made"):
        make(make("CartPole-v1"), workers=2)


def test_a_compiled_id_with_wrappers_is_stepped_through_gymnasium():
    assert isinstance(make("jaxrl/Catch-v0"), CompiledEnv)
    env = make("jaxrl/Catch-v0", size=5, wrappers=[FlattenObservation])
    assert isinstance(env, GymEnv) and env.spaces.obs.shape == (25,)


def test_a_time_limit_is_replaced_even_by_a_longer_one():
    assert make("jaxrl/Pendulum-v1", max_episode_steps=900).spaces.time_limit == 900
    env = make(lambda: gymnasium.make("Pendulum-v1"), max_episode_steps=210)
    with env.open(1, 0) as stepper:
        assert [outcome.truncated[0] for outcome, _ in rollout(env, stepper, 1, 210)].index(True) == 209

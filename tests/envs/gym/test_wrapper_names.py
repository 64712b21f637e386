import functools
import json

import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation

from jaxrl.envs.gym.wrapper_names import name_of, parse
from jaxrl.envs.make import make, remake
from jaxrl.errors import UsageError
from tests.envs.support import rollout

STACK = "gymnasium.wrappers:FrameStackObservation"


def test_values_are_read_as_python_or_toml_spells_them():
    found, arguments = parse(f" {STACK} (a=-1e-3, b=(84, 84), c='x(y)', d=true, e=None, f={{'k': [False, none]}},) ")
    assert found is FrameStackObservation
    assert arguments == {"a": -0.001, "b": (84, 84), "c": "x(y)", "d": True, "e": None, "f": {"k": [False, None]}}


def test_one_wrapper_has_one_name():
    spellings = [f"{STACK}(stack_size=2,padding_type='zero')", f'{STACK}( padding_type = "zero", stack_size = 2 )']
    assert {name_of(text) for text in spellings} == {f"{STACK}(padding_type='zero', stack_size=2)"}
    assert name_of(f"{STACK}()") == name_of(STACK) == STACK
    assert name_of(functools.partial(FrameStackObservation, stack_size=2, padding_type=np.zeros(4))) is None
    assert name_of(functools.partial(lambda env, size: env, size=2)) is None


@pytest.mark.parametrize("wrapper", [f"{STACK}(stack_size=3)", functools.partial(FrameStackObservation, stack_size=3)])
def test_arguments_reach_workers_and_a_rebuilt_environment(wrapper):
    env = make("Pendulum-v1", wrappers=[wrapper], workers=1)
    twin = remake(json.loads(json.dumps(env.source)))
    assert twin.spaces.obs.shape == (3, 3) and twin.source == env.source
    with env.open(1, 0) as a, twin.open(1, 0) as b:
        np.testing.assert_equal(rollout(env, a, 1, 3), rollout(twin, b, 1, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("(4)", "as key=value. Its keys are: stack_size, padding_type"),
        ("(stack_size=4, stack_size=2)", "once"),
        ("(**{'stack_size': 4})", "as key=value"),
        ("(stack_size=4", "cannot be read"),
        ("(stack_size=4,5)", "cannot be read"),
        ("(stack_size=4)(5)", "cannot be read"),
        ("(stack_size=4) or 1", "cannot be read"),
        ("(stack_size=2*2)", "stack_size must be a number"),
        ("(stack_size=4, padding_type=zero)", "text in quotes"),
        ("(size=4)", "unexpected keyword argument 'size'"),
        ("(stack_size=0)", r"FrameStackObservation\(stack_size=0\) failed"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(UsageError, match=message):
        make("CartPole-v1", wrappers=[STACK + arguments])


def test_text_is_never_run(tmp_path):
    with pytest.raises(UsageError, match="must be a number"):
        make("CartPole-v1", wrappers=[f"{STACK}(stack_size=open({str(tmp_path / 'made')!r}, 'w'))"])
    assert not list(tmp_path.iterdir())


def test_an_argument_of_a_source_brings_in_no_wrapper(capsys):
    source = {"id": "CartPole-v1", "kwargs": {"wrappers": ["builtins:print(end='called')"]}}
    assert remake(source).source["wrappers"] == []
    assert not capsys.readouterr().out

import dataclasses
import re
import types

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from jaxrl.envs.env import CompiledEnv
from jaxrl.envs.make import make
from jaxrl.errors import UsageError

MEMBERS = {
    "observation_space": Box(0, 9, (1,)),
    "action_space": Discrete(2, start=3),
    "reset": lambda key: ({"t": 0}, jnp.zeros(1)),
    "step": lambda state, action, key: ({"t": state["t"] + action}, jnp.ones(1), 1, False),
}


def test_any_object_with_the_members_is_adopted():
    env = make(types.SimpleNamespace(**MEMBERS, time_limit=4))
    assert isinstance(env, CompiledEnv) and (env.spaces.time_limit, env.spaces.choices) == (4, (2,))
    assert env.step({"t": 1}, 3, None)[0] == {"t": 4}


@pytest.mark.parametrize("frozen", [False, True])
def test_a_dataclass_is_hashed_by_identity(frozen):
    @dataclasses.dataclass(frozen=frozen)
    class Mine(CompiledEnv):
        goal: np.ndarray
        observation_space, action_space = MEMBERS["observation_space"], MEMBERS["action_space"]
        reset, step = staticmethod(MEMBERS["reset"]), staticmethod(MEMBERS["step"])

    first, second = make(Mine(np.zeros(2))), make(Mine, goal=np.zeros(2))
    assert len({first, second, make(first)}) == 2
    assert (first.name, first.spaces.time_limit, first.source, first.num_envs) == ("Mine", None, None, None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reset": lambda key: jnp.zeros(1)}, "reset must return (state, obs); got one value"),
        ({"reset": lambda key: (0, jnp.zeros(2))}, "reset, obs has shape (2,), but its space has shape (1,)"),
        ({"reset": lambda key: (jnp.zeros(1), {"t": 0})}, "The state comes first"),
        ({"step": lambda s, a, key: (s, jnp.ones(1), 1)}, "got 3 values"),
        ({"step": lambda s, a, key: (s, 1.0, 1, False)}, "step, obs has shape ()"),
        ({"step": lambda s, a, key: ((0,), jnp.ones(1), 1, False)}, "must keep its structure"),
        ({"step": lambda s, a, key: ({"t": 0.5}, jnp.ones(1), 1, False)}, "int32[] and step gives float32[]"),
        ({"step": lambda s, a, key: (s, jnp.ones(1), jnp.ones(1), False)}, "a scalar as reward; got shape (1,)"),
        ({"step": lambda s, a, key: (s, jnp.ones(1), 1, False, {})}, "a scalar as truncated; got dict"),
        ({"step": lambda s, a, key: (s, jnp.ones(1), 1 if a else 0, False)}, "jnp.where instead of if"),
        ({"time_limit": 0}, "time_limit must be an integer of 1 or more"),
        ({"action_space": 2}, "action_space is a int"),
    ],
)
def test_mistakes_are_explained_when_built(changes, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        make(types.SimpleNamespace(**MEMBERS | changes))

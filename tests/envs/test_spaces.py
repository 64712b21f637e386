import json

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, OneOf, Sequence, Text, Tuple

from jaxrl.envs.spaces import describe, difference, from_json, to_json
from jaxrl.errors import UsageError
from tests.envs.support import random_space

UNIT = Box(-1, 1, (2,))


@pytest.mark.parametrize("space", [Text(4), Graph(UNIT, None), Sequence(UNIT), OneOf([UNIT, Discrete(2)])])
def test_an_unsupported_space_is_refused_with_its_path(space):
    with pytest.raises(UsageError, match=rf"action_space\['arm'\]\[1\] is a {type(space).__name__}"):
        describe(UNIT, Dict(arm=Tuple([UNIT, space])))


def test_an_empty_space_is_refused():
    with pytest.raises(UsageError, match="action_space is empty"):
        describe(UNIT, Dict())


def test_actions_are_counted_in_sorted_order():
    spaces = describe(UNIT, Dict([("z", MultiDiscrete([2, 3, 4])), ("a", Tuple([MultiBinary((2, 2)), UNIT]))]))
    assert (spaces.choices, spaces.action_size) == ((2, 2, 2, 2, 2, 3, 4), 2)


def test_strict_json_gives_back_the_same_spaces():
    rng = np.random.default_rng(0)
    edges = Dict({1: Box(0, 1, (2,), bool), 0: Box(-np.inf, np.inf, (), np.int64), 2: Box(0, 1, (0,))})
    for obs in [edges, *(random_space(rng) for _ in range(100))]:
        spaces = describe(obs, random_space(rng), 7)
        loaded = from_json(json.loads(json.dumps(to_json(spaces), allow_nan=False, sort_keys=True)))
        assert loaded.time_limit == 7 and difference(spaces, loaded) is None
        for a, b in zip(*(jax.tree.leaves((s.obs, s.action)) for s in (spaces, loaded)), strict=True):
            for name, array in vars(a).items():
                np.testing.assert_array_equal(getattr(b, name), array, strict=True)


def test_the_json_of_an_image_is_small():
    assert len(json.dumps(to_json(describe(Box(0, 255, (84, 84, 4), np.uint8), Discrete(4))))) < 300


def test_observation_bounds_float_width_and_time_limit_may_differ():
    a = describe(UNIT, Box(0.1, 0.7, (1,)), 5)
    assert difference(a, describe(Box(-9, np.inf, (2,), np.float64), Box(0.1, 0.7, (1,), np.float64))) is None


@pytest.mark.parametrize(
    ("obs", "action", "reason"),
    [
        (Box(-1, 1, (3,)), Tuple([UNIT, Discrete(3)]), "shape (2,), but the environment's is floats of shape (3,)"),
        (Box(0, 1, (2,), np.uint8), Tuple([UNIT, Discrete(3)]), "bytes"),
        (Dict(x=UNIT), Tuple([UNIT, Discrete(3)]), "has observation['x']"),
        (UNIT, Tuple([Box(-1, 2, (2,)), Discrete(3)]), "from -1.0 to 2.0"),
        (UNIT, Tuple([Box(-1, np.inf, (2,)), Discrete(3)]), "to inf"),
        (UNIT, Tuple([UNIT, Discrete(4)]), "action[1] is a choice among 3"),
        (UNIT, Tuple([UNIT, Discrete(3, start=1)]), "starting at 1"),
        (UNIT, Tuple([UNIT, UNIT]), "is floats"),
    ],
)
def test_difference_says_why(obs, action, reason):
    assert reason in difference(describe(UNIT, Tuple([UNIT, Discrete(3)])), describe(obs, action))

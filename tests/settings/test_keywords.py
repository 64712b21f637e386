import jax
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.settings.keywords import Keywords, count, part, setting


class Base(Keywords):
    size: int = count(default=1, help="A size.", high=10**6)
    rate: float | None = setting(default=None, help="A rate.", low=0, high=1)
    widths: tuple[int, ...] = setting(default=(2,), help="Widths.", low=1)
    kind: str = setting(default="relu", help="A name.", choices=("relu", "tanh"))
    on: bool = setting(default=True, help="A switch.")
    own: object = part(help="Anything.")


class Tuned(Base):
    size: int = 5


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("size", 1e6, 10**6),
        ("size", np.int64(3), 3),
        ("rate", 1, 1.0),
        ("rate", np.array(0.5), 0.5),
        ("rate", None, None),
        ("widths", [3, 4.0], (3, 4)),
        ("widths", np.array([3]), (3,)),
        ("widths", 3, (3,)),
        ("kind", abs, abs),
        ("on", np.False_, False),
    ],
)
def test_values_take_their_declared_type(name, given, expected):
    assert repr(getattr(Tuned(**{name: given}), name)) == repr(expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sise": 1}, "Did you mean 'size'"),
        ({"size": 0}, "size must be at least 1; got 0"),
        ({"size": 2.7}, "nearest is 3"),
        ({"size": True}, "finite number"),
        ({"size": None}, "finite number"),
        ({"rate": np.nan}, "finite number"),
        ({"rate": 1.5}, "at most 1"),
        ({"widths": (4, 0)}, "at least 1"),
        ({"kind": "tan"}, "Did you mean 'tanh'"),
        ({"on": "false"}, "true or false"),
    ],
)
def test_a_subclass_that_changes_a_default_keeps_the_rule(values, message):
    assert Tuned().size == 5
    with pytest.raises(UsageError, match=message):
        Tuned.checked(values)


def test_a_traced_value_is_not_checked():
    assert jax.jit(lambda rate: Base(rate=rate).rate)(7.0) == 7

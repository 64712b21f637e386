import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.settings.rules import Rule

EVEN = Rule("an even number from 2 to 8", lambda x: x % 2 == 0, kind=int, low=2, high=8, optional=True)


@pytest.mark.parametrize("value", [2, 8, None])
def test_a_field_and_a_keyword_take_the_same_values(value):
    assert EVEN.holds(value)
    assert EVEN.checked("n", value) == value


@pytest.mark.parametrize("value", [0, 3, 10])
def test_a_field_and_a_keyword_refuse_the_same_values(value):
    assert not EVEN.holds(value)
    with pytest.raises(UsageError, match=f"n must be an even number from 2 to 8; got {value}"):
        EVEN.checked("n", value)


def test_only_a_keyword_is_converted():
    assert not EVEN.holds(4.0)
    assert repr(EVEN.checked("n", 4.0)) == "4"


@pytest.mark.parametrize(
    ("value", "holds"), [(1, True), (np.float32(2), False), (np.nan, False), ("1", False), (np.full(2, 2.0), True)]
)
def test_a_float_field_has_its_range_checked_only_if_it_is_a_number(value, holds):
    assert Rule(kind=float, low=0, high=1).holds(value) == holds

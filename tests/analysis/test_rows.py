import numpy as np
import pytest

from jaxrl.analysis import tidy
from jaxrl.errors import UsageError


def test_tidy_has_a_row_for_each_scalar():
    first = [{"step": 1, "a": np.float32(2), "histogram": {"counts": [1]}}, {"step": 2, "a": None, "returns": [1.0]}]
    second = [{"step": 1, "b": np.array(3), "array": np.zeros((2, 2))}]
    np.testing.assert_equal(
        tidy(iter([({"seed": 0}, first), ({"seed": 1}, second)])),
        [
            {"seed": 0, "step": 1, "metric": "a", "value": 2.0},
            {"seed": 0, "step": 2, "metric": "a", "value": np.nan},
            {"seed": 1, "step": 1, "metric": "b", "value": 3.0},
        ],
    )


def test_tidy_refuses_a_label_that_it_would_overwrite_and_a_row_without_a_step():
    with pytest.raises(UsageError, match="'value'"):
        tidy([({"value": 1}, [])])
    with pytest.raises(UsageError, match="Expected a row"):
        tidy([({}, [{"return": 1}])])

import distrax
import jax
import numpy as np
import pytest

from jaxrl.core.objective import fill_padding
from jaxrl.distributions.categorical import masked_categorical
from jaxrl.distributions.normal import diagonal_normal
from jaxrl.errors import UsageError
from tests.objectives.tables import batch_of, close, floats


def test_discount_follows_termination_and_steps_but_not_truncation():
    batch = batch_of(3, terminated=[False, True, False], truncated=[False, True, True])
    close(batch.discount(0.5), [0.5, 0, 0.5])
    close(batch.with_extras(steps=np.array([3, 3, 2])).discount(0.5), [0.125, 0, 0.25])
    assert batch.ended.tolist() == [False, True, True]


def test_flatten_and_indexing_reach_every_leaf():
    batch = batch_of(2, 3, obs={"x": np.arange(12).reshape(2, 3, 2)})
    assert (batch.flatten().shape, batch[1].shape, batch[1, 2].shape, batch[1, 2].flatten().shape) == (
        (6,),
        (3,),
        (),
        (1,),
    )
    assert batch.flatten()[4].obs["x"].tolist() == batch[1, 1].obs["x"].tolist() == [8, 9]


def test_a_stored_distribution_is_flattened_indexed_and_padded():
    @jax.jit
    def modes(loc):
        pi = distrax.Joint({"a": diagonal_normal(loc, 1.0), "b": masked_categorical(loc, loc > 2)})
        batch = batch_of(2, 2, distribution=pi, mask=[[False, True], [True, True]])
        return [b.extra("distribution").mode() for b in (fill_padding(batch).flatten(), batch[1])]

    flat, row = modes(floats([[[np.nan] * 2, [3, 1]], [[4, 5], [7, 6]]]))
    close(flat["a"], [[3, 1], [3, 1], [4, 5], [7, 6]])
    close(row["b"], [1, 0])


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"obs": np.zeros((3, 2))}, r"batch\.obs has shape \(3, 2\)"), ({"weight": np.ones((2, 1))}, "weight needs")],
)
def test_a_field_of_the_wrong_shape_is_named(fields, message):
    with pytest.raises(UsageError, match=message):
        batch_of(2, **fields).flatten()


def test_a_missing_extra_names_its_supplier():
    with pytest.raises(UsageError, match=r"no extras\['advantage'\]; it has \['log_prob'\].*`Advantages` learner"):
        batch_of(1, log_prob=[0.0]).extra("advantage")

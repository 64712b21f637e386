import numpy as np
import pytest

from jaxrl.core.objective import Objective
from jaxrl.errors import UsageError
from jaxrl.objectives.encode import Encode
from tests.objectives.tables import batch_of, close, floats, run, table

ADDER = table("torso", lambda weight, obs, carry: (carry + weight * obs,) * 2)


class Features(Objective):
    def per_sample(self, apply, batch, key):
        return batch.obs[:, 0], {"next": batch.next_obs[:, 0]}


def column(*values):
    return floats(values)[:, None, None]


# One environment. The rollout starts in mid-episode with a carry of 5, and a time limit falls after its second step.
BATCH = batch_of(
    4,
    1,
    obs=column(1, 2, 10, 20),
    next_obs=column(2, 3, 20, 30),
    truncated=[[False], [True], [False], [False]],
    carry=column(5, -99, 0, -99),
)


def test_the_carry_is_recomputed_within_episodes_and_a_final_observation_follows_its_own():
    _, aux, grads = run(Encode(ADDER, Features(average=False)), BATCH, torso=1.0)
    close(aux.per_sample["features/loss"].ravel(), [6, 8, 10, 30])
    close(aux.per_sample["features/next"].ravel(), [8, 11, 30, 60])
    close(grads["torso"], 1 + 3 + 10 + 30)  # Through time, but never into the next episode.


def test_an_untrained_torso_gets_no_gradient():
    loss, _, grads = run(Encode(ADDER, Features(), train=False), BATCH, torso=1.0)
    assert (loss, grads["torso"]) == (13.5, 0)


def test_nan_padding_stays_out_of_the_unroll():
    mask = np.array([[True], [False], [True], [True]])
    batch = BATCH.replace(obs=column(1, np.nan, 10, 20), truncated=np.zeros((4, 1), bool)).with_extras(mask=mask)
    loss, _, grads = run(Encode(ADDER, Features(average=False)), batch, torso=1.0)
    assert (loss, grads["torso"]) == (6 + 10 + 30, 1 + 10 + 30)


def test_a_batch_shuffled_by_step_is_refused():
    with pytest.raises(UsageError, match=r"whole sequences.*sequences=True"):
        run(Encode(ADDER, Features()), BATCH.flatten(), torso=1.0)

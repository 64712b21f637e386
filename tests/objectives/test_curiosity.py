import distrax
import jax
import numpy as np
import pytest

from jaxrl.core.learner import Learner, TrainState
from jaxrl.core.summaries import Aux
from jaxrl.errors import UsageError
from jaxrl.learners.curious import Curious
from jaxrl.objectives.auxiliary.icm import ICM
from jaxrl.objectives.auxiliary.rnd import RND
from tests.objectives.tables import KEY, batch_of, close, floats, run, table

ENCODER, FORWARD = table("encoder", lambda scale, obs: scale * obs), table("forward")
LOGITS = table("inverse", lambda logits, *features: distrax.Categorical(logits))
PARAMS = {"encoder": 1.0, "forward": floats([[1, 0], [0, 0]]), "inverse": floats([[0, 0], [0, np.log(3)]])}
BATCH = batch_of(2, obs=floats(np.zeros((2, 2))), next_obs=floats([[0, 0], [0, 2]]), action=[0, 1])


class ShowReward(Learner):
    def update(self, train_state, batch, key):
        return train_state, Aux({"reward": batch.reward})


def rewards(batch, **options):
    learner = Curious(ICM(ENCODER, LOGITS, FORWARD), ShowReward(), **options)
    return jax.jit(lambda: learner.update(learner.init(TrainState(PARAMS), batch), batch, KEY))()[1].metrics["reward"]


def test_worked_loss_and_rewards():
    close(run(ICM(ENCODER, LOGITS, FORWARD, beta=0.2), BATCH, **PARAMS)[0], 0.6423317)
    close(rewards(BATCH, weight=0.01, relative=False), [0.005, 0.02])


def test_a_relative_bonus_has_the_weight_as_its_mean_over_real_steps():
    close(rewards(BATCH.replace(reward=floats([1, 0])), weight=0.1), [1.04, 0.16])
    close(rewards(BATCH.with_extras(mask=np.array([False, True])), weight=0.1), [0, 0.1])


def test_detach_keeps_the_forward_loss_from_the_encoder():
    for detach, expected in ((False, 0.2 * 4 / 2), (True, 0)):
        close(run(ICM(ENCODER, LOGITS, FORWARD, detach=detach), BATCH, **PARAMS)[2]["encoder"], expected)


def test_a_mixed_action_adds_squared_error_to_cross_entropy():
    mixed = table("inverse", lambda x, *features: {"continuous": 0 * x, "discrete": distrax.Categorical(x)})
    batch = BATCH.replace(action={"continuous": floats([[1, 2], [0, -1]]), "discrete": BATCH.action})
    _, aux, _ = run(ICM(ENCODER, mixed, FORWARD), batch, **PARAMS)
    close(aux.per_sample["icm/inverse"], [5 + np.log(2), 1 + np.log(4 / 3)])


@pytest.mark.parametrize("name", ["forward", "inverse"])
def test_an_output_that_would_broadcast_is_refused(name):
    batch = BATCH.replace(action=floats(np.zeros((2, 2))))
    with pytest.raises(UsageError, match=f"Network '{name}'"):
        run(ICM(ENCODER, table("inverse"), FORWARD), batch, **PARAMS | {name: floats([[0], [0]])})


def test_rnd_regresses_on_the_target_at_the_next_observation_and_leaves_it_alone():
    loss, aux, grads = run(RND(ENCODER, ENCODER.renamed("target")), BATCH, encoder=1.0, target=3.0)
    close(aux.per_sample["rnd/forward"], [0, (2 - 6) ** 2 / 2])
    close([loss, grads["encoder"], grads["target"]], [4, -4, 0])


def test_rnd_refuses_outputs_that_would_broadcast():
    with pytest.raises(UsageError, match="expected that of 'encoder'"):
        run(RND(FORWARD, ENCODER), BATCH, encoder=1.0, forward=floats([[0], [0]]))

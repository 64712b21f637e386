import jax
import numpy as np
import pytest

from jaxrl.core.network import Network
from jaxrl.core.objective import Objective
from jaxrl.errors import UsageError
from jaxrl.objectives.policy.soft_pg import SoftPG
from jaxrl.objectives.value.value_loss import ValueLoss
from tests.objectives.tables import CRITIC, KEY, STATED, batch_of, close, floats, run, table


class RewardTimes(Objective):
    factor: float = 1.0

    def per_sample(self, apply, batch, key):
        return self.factor * batch.reward, {"reward": batch.reward}


class Output(Objective):
    network: Network

    def per_sample(self, apply, batch, key):
        return apply(self.network, batch.obs), {}


A, B, BATCH = RewardTimes(), RewardTimes(10, name="tens"), batch_of(2, reward=[1.0, 3.0])


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (A + B, 22),
        (A - B, -18),
        (-A, -2),
        (0.5 * (A + B), 11),
        (B / 4, 5),
        (sum([A, B, A]), 24),
        (np.float32(3) * A, 6),
    ],
)
def test_arithmetic(objective, expected):
    assert objective({}, BATCH, KEY)[0] == expected


def test_only_objectives_add_and_only_numbers_scale():
    for bad in (lambda: A + 1, lambda: A * B, lambda: 1 - A):
        with pytest.raises(TypeError):
            bad()


def test_terms_report_unweighted_under_their_own_names():
    metrics = (A + 0.5 * B + A)({}, BATCH, KEY)[1].metrics
    losses = {name: x for name, x in metrics.items() if "loss" in name}
    assert losses == {"reward_times/loss": 2, "tens/loss": 20, "reward_times/loss_2": 2}


def test_coefficients_are_leaves():
    grads = jax.jit(jax.grad(lambda objective: objective({}, BATCH, KEY)[0]))(A - 0.5 * B)
    close(grads.coefficients, [2, 20])


@pytest.mark.parametrize(("average", "expected"), [(True, 3), (False, 9)])
def test_weights_and_masks_over_two_batch_axes(average, expected):
    reward, weight, mask = [[1, 2], [np.nan, 3]], [[2.0, 2], [5, 1]], [[True, True], [False, True]]
    batch = batch_of(2, 2, reward=reward, weight=weight, mask=mask)
    # The batch is closed over, so its NumPy arrays meet traced indices.
    loss, aux = jax.jit(lambda: RewardTimes(average=average)({}, batch, KEY))()
    close([loss, aux.metrics["reward_times/reward"]], [expected, 2])
    assert aux.per_sample["reward_times/loss"].shape == (2, 2)


def test_a_single_transition_gives_per_sample_gradients():
    loss = ValueLoss(table("value", lambda own, obs: own * obs[:, 0]))
    gradient = jax.vmap(lambda one: jax.grad(loss, has_aux=True)({"value": floats(1)}, one, KEY)[0]["value"])
    close(jax.jit(gradient)(batch_of(2, obs=[[1.0], [3]], value_target=[0.0, 0])), [2, 18])


def test_trains_leaves_out_frozen_networks():
    assert SoftPG(STATED, CRITIC).trains({"policy": floats([0, 0]), "critic": floats([0, 0])}, BATCH) == ("policy",)


def test_a_loss_of_the_wrong_shape_names_the_networks():
    with pytest.raises(UsageError, match=r"shape \(2, 1\).*'critic'"):
        run(Output(CRITIC), BATCH, critic=[[1], [2]])


def test_a_mask_drops_losses_and_leaves_inputs_alone():
    causal = ValueLoss(table("value", lambda own, obs: own * obs["token"].cumsum() + obs["bias"].cumsum()))
    obs = {"token": np.array([8, 1, 2]), "bias": floats([100, 0, 0])}
    batch = batch_of(3, obs=obs, value_target=[np.nan, 108, 110], mask=[False, True, True])
    loss, _, grads = run(causal, batch, value=floats(1))
    close([loss, grads["value"]], [1, 9 + 11])

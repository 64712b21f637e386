import re

import distrax
import jax
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.distributions.normal import diagonal_normal
from jaxrl.distributions.quantiles import Quantiles
from jaxrl.errors import UsageError
from jaxrl.ops import RBF, QuadraticQ
from tests.objectives.tables import CATEGORICAL, CRITIC, KEY, STATED, TARGET, TWO_TARGETS, batch_of, table


@pytest.mark.parametrize(
    ("build", "message"),
    [
        *[(lambda c=c: rl.SoftPG(STATED, c), "non-empty sequence") for c in ([], (), None, "q", {CRITIC}, [CRITIC, 1])],
        (lambda: rl.PPOClip(len), "give a Network"),
        *[(lambda x=x: rl.PPOClip(STATED, epsilon=x), "or a pair") for x in ((0.1,), (0.1, -1), None, abs, (0.1, "a"))],
        *[(lambda x=x: rl.QLearning(CRITIC, TARGET, gamma=x), "from 0 to 1") for x in ((0.9, 0.9), None, abs, CRITIC)],
        (lambda: rl.SoftPG(STATED, CRITIC, alpha=-1), "SoftPG got alpha=-1; give a number of at least 0"),
        (lambda: rl.SoftPG(STATED, CRITIC, reduce="min"), "give a function"),
        (lambda: rl.SoftPG(STATED, CRITIC, value_transform=abs), "(transform, inverse)"),
        (lambda: rl.SoftTD(STATED, CRITIC, TARGET, gamma=1.5), "from 0 to 1"),
        (lambda: rl.SoftTD(STATED, CRITIC, TARGET, gamma=float("nan")), "from 0 to 1"),
        (lambda: rl.SoftTD(STATED, CRITIC, TWO_TARGETS, subset=3), "1 to 2"),
        (lambda: rl.Temperature(STATED, 0.2), "rl.Scalar"),
        (lambda: rl.SVGD(STATED, CRITIC, particles=2), "at least 2 stay fixed"),
        (lambda: rl.SVGD(STATED, CRITIC, ratio=0), "at least 1 particle is updated"),
        (lambda: rl.SVGD(STATED, CRITIC, space="action"), "'pre_squash' or 'published'"),
        (lambda: rl.SoftValueTD(CRITIC, TARGET, alpha=0), "above 0"),
        (lambda: RBF(bandwidth=0), "above 0"),
        (lambda: rl.Clamp(STATED, limit=1), "an Objective"),
    ],
)
def test_bad_fields_are_refused_when_built(build, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        build()


def test_traced_fields_skip_range_checks():
    assert jax.jit(lambda gamma: rl.QLearning(CRITIC, TARGET, gamma=gamma).gamma)(2.0) == 2


def returning(output):
    return table("culprit", lambda *inputs: output())


# The batch size equals the action size, so every wrong shape here would broadcast without complaint.
SQUARE, COLUMN, ROW = np.zeros((2, 2), np.float32), np.zeros((2, 1), np.float32), np.zeros(2, np.float32)
GAUSSIAN = table("policy", lambda own, obs: diagonal_normal(SQUARE, 1.0))
PER_DIMENSION = returning(lambda: distrax.Normal(SQUARE, 1.0))
INDEPENDENT = returning(lambda: distrax.Independent(distrax.Categorical(np.zeros((2, 2, 3))), 1))
A_COLUMN, A_ROW, A_SQUARE = returning(lambda: COLUMN), returning(lambda: ROW), returning(lambda: SQUARE)


def trace(objective, action=SQUARE, **extras):
    params = {"culprit": {}, "policy": SQUARE, "critic": ROW, "target": ROW}
    batch = batch_of(2, action=action, **dict.fromkeys(("log_prob", "advantage", "value_target"), ROW) | extras)
    jax.eval_shape(objective, params, batch, KEY)


@pytest.mark.parametrize(
    "objective",
    [
        rl.SoftPG(GAUSSIAN, [CRITIC, A_COLUMN]),
        rl.SoftPG(CATEGORICAL, A_COLUMN),
        rl.SoftPG(PER_DIMENSION, CRITIC),
        rl.SoftPG(INDEPENDENT, CRITIC),
        rl.SoftPG(GAUSSIAN, returning(lambda: (ROW, ROW))),
        rl.SoftTD(GAUSSIAN, CRITIC, A_COLUMN),
        rl.SoftValueTD(CRITIC, A_ROW),
        rl.SVGD(A_ROW, CRITIC),
        rl.PPOClip(PER_DIMENSION),
        rl.PPOClip(returning(lambda: distrax.Normal(ROW, 1.0))),
        rl.PPOClip(A_SQUARE),
        rl.Entropy(PER_DIMENSION),
        rl.ValueLoss(A_COLUMN),
        rl.BehaviorCloning(A_COLUMN),
        rl.DPG(A_ROW, CRITIC),
        rl.DPG(PER_DIMENSION, CRITIC),
        rl.MeanRegression(INDEPENDENT, noise=1),
        rl.QLearning(A_COLUMN, TARGET),
        rl.NAF(A_ROW, TARGET),
        rl.NAF(returning(lambda: QuadraticQ(COLUMN, SQUARE, np.zeros((2, 3)))), TARGET),
        rl.QuantileTD(GAUSSIAN, CRITIC, A_SQUARE),
    ],
    ids=lambda objective: objective.name,
)
def test_wrong_outputs_name_the_network(objective):
    with pytest.raises(UsageError, match="Network 'culprit'"):
        trace(objective)


def test_wrong_batches_say_what_is_wrong():
    with pytest.raises(UsageError, match=r"Network 'policy' gives actions of shape \(2,\).*\(2, 1\)"):
        trace(rl.PPOClip(CATEGORICAL), action=np.zeros((2, 1), int))
    with pytest.raises(UsageError, match=r"extras\['advantage'\] has shape \(2, 1\)"):
        trace(rl.PolicyGradient(GAUSSIAN), advantage=COLUMN)
    with pytest.raises(UsageError, match="needs integers"):
        trace(rl.QLearning(A_SQUARE, A_SQUARE), action=ROW)
    with pytest.raises(UsageError, match="fewer than each critic's 2 quantiles"):
        trace(rl.QuantileTD(GAUSSIAN, *[returning(lambda: Quantiles(SQUARE))] * 2))

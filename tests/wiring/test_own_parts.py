"""A user's own part, where it meets a mask, a torso or a learner that reads its report."""

import distrax
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import jaxrl as rl
from jaxrl.core.apply import Apply
from jaxrl.envs.spaces import describe
from jaxrl.objectives.encode import encoded
from tests.objectives.tables import KEY, STATED, batch_of, close, floats, run, table

POLE = rl.make("jaxrl/CartPole-v1").spaces


def masked(actions, options):
    return describe(Dict(seen=Box(0, 1, (1,)), action_mask=MultiBinary(options)), actions)


def scores(obs, *shape):
    """The later an option, the higher its score."""
    bias = hk.get_parameter("bias", shape[-1:], init=jnp.zeros) + jnp.arange(1.0, shape[-1] + 1)
    return jnp.broadcast_to(bias, (len(obs["seen"]), *shape))


def greedy(agent, mask):
    network, example = agent.networks[0]

    def act(obs):
        params, state = network.init_with_state(KEY, example)
        return agent.act(params, state, 0, obs, agent.initial_carry(1), KEY, greedy=True)[0]

    return jax.tree.map(lambda x: x[0].tolist(), jax.jit(act)({"seen": floats([[0]]), "action_mask": np.array([mask])}))


def choice(obs):
    return distrax.Categorical(scores(obs, 3))


def choices(obs):
    return distrax.Independent(distrax.Categorical(scores(obs, 2, 3)), 1)


def mixed(obs):
    one = distrax.Independent(distrax.Categorical(scores(obs, 1, 3)), 1)
    return distrax.Joint({"continuous": rl.diagonal_normal(obs["seen"], 1.0), "discrete": one})


@pytest.mark.parametrize(
    ("actions", "policy", "mask", "best"),
    [
        (Discrete(3), choice, [1, 1, 0], 1),
        (Discrete(3), rl.Network("mine", hk.transform_with_state(choice)), [1, 0, 0], 0),
        (Discrete(3), lambda obs: rl.masked_categorical(scores(obs, 3), obs["action_mask"]), [1, 1, 0], 1),
        (MultiDiscrete([2, 3]), choices, [1, 1, 1, 0, 0], [1, 0]),
        (MultiBinary(2), lambda obs: distrax.Independent(distrax.Bernoulli(scores(obs, 2)), 1), [1, 0, 1, 1], [0, 1]),
        (Dict(a=Box(-1, 1, (1,)), b=Discrete(3)), mixed, [1, 1, 0], {"continuous": [0], "discrete": [1]}),
    ],
    ids=["function", "network", "by hand", "choices", "bits", "mixed"],
)
def test_an_own_policy_takes_only_legal_actions(actions, policy, mask, best):
    assert greedy(rl.agents.a2c(masked(actions, len(mask)), policy=policy), mask) == best


@pytest.mark.parametrize(
    ("name", "critic", "keywords"),
    [
        ("pqn", lambda obs: scores(obs, 3), {}),
        ("dqn", lambda obs: rl.Quantiles(scores(obs, 2, 3).swapaxes(1, 2)), {"quantiles": 2}),
    ],
)
def test_an_own_critic_takes_only_legal_actions(name, critic, keywords):
    assert greedy(rl.agents.RECIPES[name](masked(Discrete(3), 3), critic=critic, **keywords), [1, 1, 0]) == 1


def test_an_output_that_cannot_be_masked_is_refused_unless_it_comes_from_a_network():
    def policy(obs):
        return distrax.EpsilonGreedy(scores(obs, 3) * obs["action_mask"], 0.0)

    with pytest.raises(rl.UsageError, match="EpsilonGreedy to which the action mask cannot be applied"):
        greedy(rl.agents.a2c(masked(Discrete(3), 3), policy=policy), [1, 1, 0])
    assert greedy(rl.agents.a2c(masked(Discrete(3), 3), policy=rl.Network("policy", policy)), [1, 1, 0]) == 1


def test_a_function_that_closes_over_its_weights_is_refused():
    agent = rl.agents.a2c(POLE, policy=lambda obs: distrax.Categorical(obs @ np.ones((4, 2))))
    with pytest.raises(rl.UsageError, match="Your policy has no params, so it would never learn"):
        agent.init(KEY)


class Reads(rl.Objective):
    def per_sample(self, apply, batch, key):
        return batch.obs[:, 0], {}


def test_every_term_is_encoded_once():
    torso = table("torso", lambda weight, obs: weight * obs)
    by_hand = rl.Encode(torso, Reads(name="a"), train=False)
    loss = 2 * Reads(name="b") + rl.Clamp(by_hand + Reads(name="c"), limit=99) + 4 * Reads(name="d")
    whole = encoded(torso, encoded(torso, loss))
    total, aux, grads = run(whole, batch_of(1, obs=[[1.0]]), torso=floats(3))
    close([*(aux.metrics[f"{name}/loss"] for name in "abcd"), total, grads["torso"]], [3, 3, 3, 3, 24, 7])
    assert whole.name == loss.name  # It names the optimizer's slot.


def test_a_term_that_is_encoded_by_hand_leaves_the_torso_to_the_others():
    def loss(n):
        return n.encode(rl.PolicyGradient(n.policy), train=False)

    slots = rl.agents.a2c(POLE, hidden=(4,), recurrent="lstm", policy_loss=loss).shapes[0].slots
    assert set(slots["policy_gradient+value_loss"]["trains"]) == {"policy", "critic", "torso"}


class Reports(rl.Objective):
    quantity: str

    def per_sample(self, apply, batch, key):
        return 0 * batch.reward, {self.quantity: 9 + batch.reward}


def test_priorities_come_from_the_critics_loss_whatever_else_reports_an_error():
    critic = table("critic", lambda own, obs: own * jnp.ones((len(obs), 2)))
    loss = Reports("td_error", name="a") + rl.QLearning(critic, critic, gamma=0)
    replay = rl.Replay(rl.Minimize(loss, optax.sgd(0)), capacity=1, batch_size=1, prioritized=True, priority_exponent=1)

    def highest(batch):
        state = replay.init(rl.TrainState({"critic": jnp.array(3.0)}, {}), batch)
        return replay.update(state, batch, KEY)[0].slots["replay"]["highest"]

    close(jax.jit(highest)(batch_of(1, 1, action=[[0]])), 3)


def test_a_penalty_with_two_kls_is_refused():
    beta = rl.Scalar("beta", 1.0)
    learner = rl.AdaptKL(beta, Reports("kl", name="a") + Reports("kl", name="b"))
    with pytest.raises(rl.UsageError, match=r"one term that reports 'kl'.*\['a/kl', 'b/kl'\]"):
        jax.eval_shape(lambda: learner.update(rl.TrainState(beta.init(), {}), batch_of(1), KEY))


def test_a_recorded_log_prob_is_that_of_the_action_taken():
    inner, spaces = rl.actors.Sample(STATED, record=("log_prob",)), describe(Box(0, 1, (1,)), Box(-1, 1, (1,)))

    def log_prob(actor, step):
        apply = Apply({"policy": jnp.array([-5.0])}, None, KEY)
        return actor.act(apply, step, jnp.ones((1, 1)), actor.initial_carry(1), KEY, greedy=False)[2]["log_prob"][0]

    warming = rl.actors.Explore(inner, spaces, probability=lambda step: step < 1)
    close(jax.jit(jax.vmap(lambda step: log_prob(warming, step)))(np.arange(2)), [np.log(0.5), -5])
    with pytest.raises(rl.UsageError, match="Noisy changes the action"):
        jax.eval_shape(lambda: log_prob(rl.actors.Noisy(inner, action_size=1), 0))


class Normed(hk.GRU):
    def __call__(self, inputs, state, is_training):
        return super().__call__(hk.BatchNorm(False, False, 0.9)(inputs, is_training), state)


class AlwaysTraining(hk.GRU):
    def __call__(self, inputs, state):
        return super().__call__(hk.BatchNorm(False, False, 0.9)(inputs, True), state)


def test_a_core_with_batch_norm_is_told_its_mode():
    torso = rl.wiring.torso(POLE, lambda: Normed(2))
    assert torso.features.zero_obs(1).shape == (1, 2)

    @jax.jit
    def updates(inputs):
        params, state = torso.init_with_state(KEY, *inputs)
        states = [torso.forward(params, state, KEY, inputs, is_training=x)[1] for x in (False, True)]
        return [x["normed/batch_norm/~/mean_ema"]["counter"] for x in states]

    assert updates(torso.example[1:]) == [0, 1]


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("a2c", {"recurrent": lambda: AlwaysTraining(2)}, "would act in training mode"),
        ("sac", {"policy": rl.Network("target", abs)}, "a target network would overwrite it"),
        ("trpo", {"policy_loss": lambda n: rl.Surrogate(n.policy) + rl.WeightDecay(n.critic)}, "also train 'critic'"),
        ("feudal", {"policy_loss": lambda n: n.encode(rl.PolicyGradient(n.policy))}, "cannot use n.encode"),
    ],
)
def test_a_part_that_would_not_act_as_written_is_refused(name, keywords, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.agents.RECIPES[name](POLE, hidden=(2,), **keywords).init(KEY)

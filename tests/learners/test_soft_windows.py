"""Every step of an n-step window earns its entropy, under every soft critic."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import jaxrl as rl
from jaxrl.errors import warn_once
from jaxrl.learners.minimize import terms
from jaxrl.learners.prefill import filled_replay
from tests.learners.support import KEY, Spy, close, counter, learn, spied
from tests.objectives.tables import CATEGORICAL, CRITIC, STATED, TARGET, batch_of, run, table

ZERO = table("critic", lambda own, obs, action: 0 * action[:, 0])
ZEROS = table("critic", lambda own, obs, action: rl.Quantiles(jnp.tile(0 * action, 3)))


class Still(rl.CompiledEnv):
    """One state and no reward."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, key):
        return (), jnp.zeros(1)

    def step(self, state, action, key):
        return (), jnp.zeros(1), 0.0, False


def test_a_window_sums_the_entropy_of_its_inner_steps_up_to_the_end_of_the_episode():
    path = counter(6, entropy=[1, 2, 4, 16, 32, 64], terminated=[0, 0, 1, 0, 0, 0])
    seen = spied(learn(rl.NStep(Spy(), steps=3, gamma=0.5), path)[0])[0, 2:, 0]
    close(seen.extras["window_entropy"], [2 / 2 + 4 / 4, 4 / 2, 0, 32 / 2 + 64 / 4])


@pytest.mark.parametrize(
    "loss",
    [
        rl.SoftTD(STATED, ZERO, ZERO, alpha=0.5),
        rl.CrossTD(STATED, ZERO, alpha=0.5),
        rl.QuantileTD(STATED, ZEROS, ZEROS, alpha=0.5),
        rl.SoftValueTD(ZERO, ZERO, alpha=0.5, reward_scale=1.0),
    ],
    ids=lambda loss: loss.name,
)
def test_each_soft_critic_pays_it_at_its_temperature(loss):
    batch = batch_of(1, reward=[1.0], terminated=[True], steps=[3], window_entropy=[4.0])
    close(run(loss, batch, policy=[0.0], critic={})[1].metrics[f"{loss.name}/target"], 3)


def test_windows_without_it_are_refused():
    tables = dict.fromkeys(("policy", "critic", "target"), np.zeros((1, 2), np.float32))
    with pytest.raises(rl.UsageError, match="earn no entropy"):
        jax.eval_shape(rl.SoftTD(CATEGORICAL, CRITIC, TARGET), tables, batch_of(1, action=[0], steps=[3]), KEY)


def test_an_actor_records_the_entropy():
    actor = rl.actors.Sample(CATEGORICAL, record=("entropy",))
    agent = rl.Agent(spaces=Still(Discrete(2)).spaces, networks=[], actor=actor, learner=Spy())
    extras = agent.act({"policy": np.zeros((1, 2), np.float32)}, {}, 0, np.zeros((1, 1)), (), KEY)[2]
    close(extras["entropy"], [np.log(2)])


@pytest.mark.parametrize(("name", "paid"), [("sac", 0.9 + 0.81), ("sql", 0.9 + 0.81)])
def test_a_recipe_bootstraps_from_whole_windows(name, paid, caplog):
    """Two actions and the interval from -1 to 1 both have the entropy log 2, and every critic here is 0."""
    warn_once.cache_clear()
    if name == "sac":
        env, own = Still(Discrete(2)), {"policy": lambda obs: distrax.Categorical(rl.networks.MLP((2,))(obs))}
        own["critic"], term = rl.networks.MLP((2,)), "soft_td"
    else:
        env, own = Still(Box(-1, 1, (1,))), {"critic": lambda obs, action: rl.networks.MLP((1,))(obs)[:, 0]}
        own["hidden"], term = (2,), "soft_value_td"
    sizes = {"batch_size": 2, "capacity": 8, "warmup": 0, "updates": 1, "learning_rate": 0}
    agent = getattr(rl.agents, name)(env, alpha=1, gamma=0.9, n_step=3, **own, **sizes)
    steps = jax.tree.map(lambda x: np.zeros((3, *x.shape[1:]), x.dtype), agent.shapes[1])
    state, replay = agent.update(agent.init(KEY), steps, KEY)[0], filled_replay(agent.learner)
    batch, loss = replay.sample(state, KEY, 32), next(terms(replay))
    target = loss(state.params, batch, KEY, state.state)[1].per_sample[f"{term}/target"]
    expected = np.array([0, 0.9, 0.9 + 0.81, paid + 0.9**3])  # The newest steps have shorter windows so far.
    close(target, expected[batch.extra("steps")] * np.log(2))
    assert set(batch.extra("steps").tolist()) == {1, 2, 3}
    assert not caplog.records


def test_a_step_is_stored_with_the_entropy_of_the_policy_that_took_it():
    def policy(obs):
        return distrax.Categorical(np.log(np.array([[0.25, 0.75]], np.float32)) + 0 * rl.networks.MLP((2,))(obs))

    agent = rl.agents.sac(Still(Discrete(2)), policy=policy, n_step=3, batch_size=2, capacity=8, warmup=1)
    step, update = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), agent.shapes[1]), agent.update
    state = update(update(agent.init(KEY), step, KEY)[0], step, KEY)[0]
    close(state.slots["replay"]["ring"].data.extras["entropy"][:2], [np.log(2), np.log(4) - 0.75 * np.log(3)])

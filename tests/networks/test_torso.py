"""A core that runs over whole sequences, and records only part of its carry, against the same one step by step."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box

import jaxrl as rl
from jaxrl.core import Apply
from jaxrl.objectives.encode import burned_in, encode
from tests.agents.abilities import Noise, experience
from tests.learners.support import Spy
from tests.objectives.tables import KEY, batch_of, close, run, table

ENV, SPAN = Noise(Box(-1.0, 1.0, (1,)), ending=0.1), 3


class Stepping(hk.RNNCore):
    """Attends to its input and the `SPAN` before it."""

    def __init__(self):
        super().__init__(name="core")
        self.query, self.value = hk.Linear(4, name="query"), hk.Linear(4, name="value")

    def initial_state(self, n):
        return {"cache": jnp.zeros((n, SPAN, 4)), "seen": jnp.zeros((n, SPAN), bool), "time": jnp.zeros(n)}

    def __call__(self, x, carry):
        cache = jnp.concatenate([carry["cache"], self.value(x)[:, None]], 1)
        seen = jnp.pad(carry["seen"], [(0, 0), (0, 1)], constant_values=True)
        weights = jax.nn.softmax(jnp.einsum("bd,bsd->bs", self.query(x), cache), where=seen)
        output = jnp.einsum("bs,bsd->bd", weights, cache) + 0.1 * carry["time"][:, None]
        return output, {"cache": cache[:, 1:], "seen": seen[:, 1:], "time": carry["time"] + 1}


class Recording(Stepping):
    def record(self, carry):
        return carry | {"cache": None, "seen": None}


class Unrolling(Stepping):
    def unroll(self, x, starts, carry):
        cache = jnp.concatenate([carry["cache"], self.value(x).swapaxes(0, 1)], 1)
        episode, t = jnp.cumsum(starts, 0), jnp.arange(len(x))[:, None]
        same = episode.T[:, :, None] == jnp.concatenate([jnp.where(carry["seen"], 0, -1), episode.T], 1)[:, None]
        lag = t + SPAN - jnp.arange(SPAN + len(x))[None]
        scores = jnp.einsum("tbd,bsd->bts", self.query(x), cache)
        weights = jax.nn.softmax(scores, where=same & ((lag >= 0) & (lag <= SPAN))[None])
        time = jnp.where(episode, t - jax.lax.cummax(starts * t), carry["time"][None] + t)
        output = jnp.einsum("bts,bsd->tbd", weights, cache) + 0.1 * time[..., None]
        return output, {"cache": cache[:, -SPAN:], "seen": same[:, -1, -SPAN:], "time": time[-1] + 1}


class Attention(Recording, Unrolling):
    pass


def ppo(core, **keywords):
    sizes = {"hidden": (4,), "num_envs": 4, "horizon": 5, "epochs": 1, "minibatches": 2, "learning_rate": 0.02}
    return rl.agents.ppo(ENV, recurrent=core, **sizes | keywords)


@pytest.fixture(scope="module")
def stepwise():
    return experience(ppo(Stepping), ENV, 4)


@pytest.mark.parametrize(
    "core", [Attention, *(pytest.param(x, marks=pytest.mark.slow) for x in (Recording, Unrolling))]
)
def test_ppo_learns_what_it_does_step_by_step(core, stepwise):
    first, trajectories, metrics, last = experience(ppo(core), ENV, 4)
    assert trajectories.truncated[:, :-1].any() and not trajectories.ended[:, -1].all()
    assert not np.allclose(*(x.params["torso"]["core/~/query"]["w"] for x in (first, last)), atol=1e-3)
    jax.tree.map(lambda x, y: close(x, y, atol=1e-4), (metrics, last.params), (stepwise[2], stepwise[3].params))
    stored = {x.shape for x in jax.tree.leaves(trajectories.extras["carry"])}
    assert (stored == {(4, 5, 4)}) == hasattr(core, "record")


def test_replay_windows_have_the_features_that_the_actor_saw():
    def acted(core):
        torso = rl.wiring.torso(ENV.spaces, core, body=rl.networks.MLP((4,)))
        actor = rl.actors.Greedy(rl.Network("policy", lambda features: np.zeros(len(features), np.int32)))
        parts = {"networks": [(actor.network, torso.features.zero_obs(2))], "actor": actor, "learner": rl.Chain()}
        bare = rl.Agent(spaces=torso.features, **parts, num_envs=2, horizon=20)
        state, trajectories, *_ = experience(rl.wiring.with_torso(bare, torso), ENV, 1)
        return torso, state, trajectories[0]

    (plain, _, whole), (torso, state, steps) = acted(Stepping), acted(Attention)
    replay = rl.EpisodeReplay(Spy(), capacity=100, batch_size=60, length=3, before=SPAN, span=2)

    @jax.jit
    def features():
        windows = replay.update(replay.init(state, steps), steps, KEY)[0].slots["spy"][1][0]
        # Recorded data does not say that an episode has begun, and the burn-in must count all the same.
        windows = windows.with_extras(carry=windows.extras["carry"] | {"begun": jnp.zeros(windows.shape, bool)})
        apply = Apply(state.params, {}, KEY)
        late = burned_in(apply, windows, torso, SPAN)
        return late, encode(apply, late, torso), encode(apply, whole, plain)

    raw, got, expected = jax.device_get(features())
    real = raw.extras["mask"]
    assert (raw.extras["steps"][real] == 2).any() and (raw.extras["carry"]["kept"]["time"][0] > SPAN).any()
    for field in ("obs", "next_obs"):
        known = dict(zip(getattr(whole, field).ravel(), getattr(expected, field).reshape(40, -1), strict=True))
        close(getattr(got, field)[real], np.array([known[x] for x in getattr(raw, field)[real].ravel()]))


@pytest.mark.slow
def test_dqn_learns_what_it_does_step_by_step():
    sizes = {"hidden": (4,), "batch_size": 8, "capacity": 64, "warmup": 4, "sequence_length": 4, "burn_in": SPAN}
    agents = [rl.agents.dqn(ENV, recurrent=core, **sizes, num_envs=2, updates=1) for core in (Stepping, Attention)]
    (first, *_, expected), (*_, got) = (experience(agent, ENV, 16) for agent in agents)
    assert not np.allclose(*(x.params["torso"]["core/~/query"]["w"] for x in (first, got)), atol=1e-4)
    jax.tree.map(close, got.params, expected.params)
    assert agents[1].footprint()["replay"] < 0.6 * agents[0].footprint()["replay"]


@pytest.mark.slow
def test_the_carry_between_rollouts_is_resumed(tmp_path):
    agent, quiet = ppo(Attention), {"progress": False, "eval_every": 0, "tensorboard": False}
    rl.train(agent, ENV, steps=20, out=tmp_path, **quiet)
    resumed, whole = (rl.train(agent, ENV, steps=60, out=out, **quiet) for out in (tmp_path, None))
    jax.tree.map(np.testing.assert_array_equal, resumed.state, whole.state)


def test_a_partial_record_is_not_taken_for_the_carry():
    agent = ppo(Attention)
    (state, trajectory), torso = agent.shapes, agent.networks[0][0]
    with pytest.raises(rl.UsageError, match="records only part of its carry"):
        jax.eval_shape(lambda params, batch: encode(Apply(params, {}, KEY), batch, torso), state.params, trajectory)
    with pytest.raises(rl.UsageError, match=r"successive rollouts of shape \(5, 4\)"):
        agent.replace(horizon=3).footprint()


def test_a_torso_that_says_it_is_not_recurrent_gets_no_carry():
    torso = rl.Network("torso", lambda obs, scale=3.0: scale * obs[:, 0], recurrent=False)
    batch = batch_of(1, obs=[[1.0]], carry=[[5.0]], value_target=[0.0])
    close(run(rl.Encode(torso, rl.ValueLoss(table("value", lambda _, x: x))), batch, torso={}, value={})[0], 9)

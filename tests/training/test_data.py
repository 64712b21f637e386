"""`data=` and `--data`: offline runs, and replay that starts with demonstrations."""

import functools
import json

import gymnasium
import jax
import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl.analysis.folders import by_environment, find_runs
from jaxrl.cli.main import main
from jaxrl.training import data_steps, rollouts
from jaxrl.training.data import require_usable
from tests.training.support import QUIET, Clock, Compilations, GymClock, assert_close, assert_identical

ENV = rl.make(Clock, time_limit=4)
OBS = np.arange(9.0)[:, None]
NO = np.zeros(8)
DATA = {"obs": OBS, "action": OBS[:-1] / 8, "reward": np.full(8, 7.0), "terminated": NO, "truncated": NO}
OTHER = DATA | {"action": -DATA["action"]}


def cloning(learning_rate=0.03):
    return rl.agents.bc(ENV, hidden=(8,), batch_size=8, learning_rate=learning_rate)


AGENT = cloning()
train = functools.partial(rl.train, AGENT, ENV, data=DATA, **QUIET)


def test_windows_are_consecutive_and_every_row_is_equally_likely():
    rows = jax.jit(data_steps.windows, static_argnums=(2, 3))(rl.read_data(DATA, ENV), jax.random.key(0), 3, 8000)
    obs = np.asarray(rows.obs[..., 0], int)
    assert (np.diff(obs, axis=0) % 8 == 1).all()
    assert (np.asarray(rows.truncated) == (obs == 7)).all()
    np.testing.assert_allclose(np.bincount(obs.ravel()), 3000, rtol=0.05)


def test_steps_are_updates_and_returns_are_the_evaluations_not_the_datas(tmp_path):
    run = train(steps=300, log_every=100, eval_every=150, out=tmp_path)
    assert run.steps == run.state.step == optax.tree.get(run.state.slots["behavior_cloning"], "count") == 300
    assert [(row["step"], row.get("return")) for row in run.metrics] == [(100, None), (200, 4), (300, 4)]
    np.testing.assert_allclose(rl.load(tmp_path, AGENT).policy(OBS[:-1]), DATA["action"], atol=0.1)
    with Compilations() as compiled:
        other = train(steps=300, data=OTHER)
    assert not compiled.names
    np.testing.assert_allclose(other.policy(OBS[:-1]), OTHER["action"], atol=0.1)


def test_a_run_whose_data_was_misread_goes_on_with_the_right_rows(tmp_path, caplog):
    crossing = DATA | {"obs": OBS[:-1], "next_obs": OBS[1:], "truncated": np.arange(8) % 4 == 3}
    train(steps=2, out=tmp_path, data=crossing)
    with pytest.raises(rl.UsageError, match=r"has keywords\.data='6 transitions"):
        train(steps=4, out=tmp_path, data=crossing | {"reward": NO + 1})
    run = json.loads((tmp_path / "run.json").read_text())
    run["unverified"] = ["data"]
    run["settings"]["keywords"]["data"] = "8 transitions, checksum 01234567"
    (tmp_path / "run.json").write_text(json.dumps(run))
    for steps in (4, 6):
        assert train(steps=steps, out=tmp_path, data=crossing).steps == steps
        with pytest.raises(rl.UsageError, match=r"has keywords\.data='8 transitions, checksum 01234567"):
            train(steps=8, out=tmp_path, data=OTHER)  # No release misread this.
    assert "It goes on with 6 transitions" in caplog.text


def test_a_folder_knows_its_data(tmp_path):
    train(steps=2, out=tmp_path / "a")
    with pytest.raises(rl.UsageError, match=r"has keywords\.data='8 transitions, checksum"):
        train(steps=4, out=tmp_path / "a", data=OTHER)
    np.savez(tmp_path / "same.npz", **DATA)
    assert train(steps=4, out=tmp_path / "a", data=tmp_path / "same.npz").steps == 4
    train(steps=2, out=tmp_path / "b", data=OTHER, seed=1)
    (groups,) = by_environment(find_runs([tmp_path])).values()
    assert [len(group.runs) for group in groups] == [1, 1]


def test_an_agent_by_hand_learns_from_an_extra_that_it_names():
    policy = rl.Network("policy", rl.networks.stochastic_policy(ENV.spaces, rl.networks.MLP((8,))))
    parts = {"networks": [(policy, ENV.spaces.zero_obs(1))], "actor": rl.actors.Sample(policy), "num_envs": 16}
    learner = rl.Minimize(rl.AWR(policy), optax.adam(0.01))
    agent = rl.OfflineAgent(spaces=ENV.spaces, learner=learner, extras=("advantage",), **parts)
    action = np.resize([0.5, -0.5], (8, 1))
    data = rl.read_data(DATA | {"obs": np.ones((9, 1)), "action": action}, ENV)
    with pytest.raises(rl.UsageError, match=r"needs the extras \['advantage'\]"):
        rl.train(agent, ENV, data=data, steps=1, **QUIET)
    run = rl.train(agent, ENV, data=data.with_extras(advantage=np.float32(6 * action[:, 0])), steps=200, **QUIET)
    np.testing.assert_allclose(run.policy(np.ones(1)), 0.5, atol=0.1)


def test_a_divergence_names_the_update():
    with pytest.raises(rl.NonFiniteError, match="behavior_cloning/loss at step 1;"):
        train(steps=10, data=rl.read_data(DATA, ENV).replace(action=np.full((8, 1), 1e30)))


def test_an_environment_of_only_spaces_is_enough_without_evaluations(tmp_path):
    class Plant(gymnasium.Env):
        observation_space, action_space = ENV.observation_space, ENV.action_space

    run = rl.train(AGENT, Plant, data=DATA, steps=5, eval_every=0, out=tmp_path, **QUIET)
    assert_identical(run.state, train(steps=5).state)


@pytest.mark.slow
def test_sweeps_and_several_devices_learn_what_one_run_does():
    alone = train(steps=5, seed=1).state.params
    runs = rl.sweep(cloning, ENV, data=DATA, steps=5, seeds=2, grid={"learning_rate": [0.0, 0.03]}, devices=2, **QUIET)
    assert_close(runs[1, 1].state.params, alone)
    assert_close(train(steps=5, seed=1, devices=2).state.params, alone)


def test_the_offline_chunk_lowers_for_accelerators_with_the_data_as_an_argument():
    data = jax.tree.map(lambda x: jax.ShapeDtypeStruct((12345, *x.shape[1:]), x.dtype), rl.read_data(DATA, ENV))
    state = jax.eval_shape(lambda: (rollouts.start(AGENT, ENV, 0), rollouts.empty_monitor(AGENT)))
    traced = jax.jit(functools.partial(data_steps.chunk, AGENT)).trace(data, *state, np.int32(1))
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "dot_general" in text and "callback" not in text and "f64" not in text


class Lock(GymClock):
    """Pays 1 for the right one of 64 actions, and ends."""

    action_space = gymnasium.spaces.Discrete(64)

    def step(self, action):
        return np.ones(1, np.float32), float(action == 42), True, False, {}


@pytest.mark.slow
def test_demonstrations_teach_an_off_policy_agent_what_it_never_tried(tmp_path):
    shown = {"obs": np.zeros(64), "action": np.arange(64), "reward": np.arange(64) == 42, "terminated": np.ones(64)}
    sizes = {"hidden": (8,), "capacity": 70, "batch_size": 32, "updates": 100, "num_envs": 1}
    agent = rl.agents.dqn(Lock, **sizes, warmup=0, learning_rate=0.01)
    again = functools.partial(rl.train, agent, Lock, eval_every=0, **QUIET)
    again(steps=1, data=shown, out=tmp_path / "shown")
    run = again(steps=3, data=shown, out=tmp_path / "shown")
    ring = run.state.slots["replay"]["ring"]
    assert ring.size == 64 + 3 and not np.any(np.asarray(ring.data.reward)[64:])
    assert run.policy([0.0]) == 42

    assert again(steps=3, out=tmp_path / "alone").policy([0.0]) != 42
    with pytest.raises(rl.UsageError, match=r"began without keywords\.data"):
        again(steps=4, data=shown, out=tmp_path / "alone")
    with pytest.raises(rl.UsageError, match="but now it is not set"):
        again(steps=4, out=tmp_path / "shown")


@pytest.mark.parametrize(
    ("agent", "data", "message"),
    [
        (AGENT, None, "bc learns from recorded experience. Give it data="),
        (rl.agents.a2c(ENV, hidden=(4,)), "unread.npz", "a2c has no replay"),
        (rl.agents.naf(ENV, hidden=(4,), capacity=7), DATA, "needs 8 rows of replay, but capacity is 7"),
    ],
    ids=["no data", "no replay", "no room"],
)
def test_what_cannot_work_is_refused_before_anything_is_written(agent, data, message, tmp_path):
    with pytest.raises(rl.UsageError, match=message):
        rl.train(agent, ENV, data=data, steps=1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_command_trains_from_a_file_into_a_folder_named_for_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("left.npz", obs=np.ones((9, 3)), action=np.full(8, -1.5), reward=np.ones(8), terminated=np.zeros(8))
    flags = "--data left.npz --steps 300 --hidden 4 --batch-size 4 --lr 0.01 --eval-every 0"
    assert main(["train", "bc", "Pendulum-v1", *flags.split()]) == 0
    assert rl.load("runs/bc-Pendulum-v1-left-seed0").policy(np.ones(3)) == pytest.approx([-1.5], abs=0.1)


def test_a_sweep_over_data_sets_is_refused_with_the_way_to_do_it(capsys):
    assert main(["sweep", "bc", "jaxrl/Pendulum-v1", "--grid", "data=a.npz,b.npz"]) == 2
    assert "Run a sweep for each --data" in capsys.readouterr().err


def test_rebrac_refuses_rows_that_do_not_give_the_next_action():
    data = rl.read_data(DATA, ENV)
    shuffled = rl.read_data(data[np.arange(8)[::-1]], ENV)
    require_usable(data, rl.agents.rebrac(ENV))
    require_usable(shuffled, rl.agents.rebrac(ENV, critic_penalty=0))
    with pytest.raises(rl.UsageError, match="next action from the next row"):
        require_usable(shuffled, rl.agents.rebrac(ENV))


def test_data_without_the_environments_action_repeat_is_refused():
    with pytest.raises(rl.UsageError, match="at most 2 steps, but one in the data has 8"):
        rl.train(AGENT, rl.make(Clock, time_limit=4, action_repeat=2), data=DATA, steps=1)


def test_short_episodes_that_crowd_one_lane_of_replay_are_counted():
    env, row = rl.make("jaxrl/BitFlip-v0", bits=2), np.arange(40)
    obs = jax.tree.map(np.asarray, env.spaces.zero_obs(40))
    data = rl.Transition(obs, 0 * row, 0.0 * row, obs, row < 20, row == 39)
    build = functools.partial(rl.agents.dqn, env, hindsight=4, num_envs=2, batch_size=4, warmup=0)
    require_usable(data, build(capacity=84))
    with pytest.raises(rl.UsageError, match="needs 82 rows"):  # Twice the first lane's 20 steps and 21 openings.
        require_usable(data, build(capacity=70))
    require_usable(data, build(capacity=70), begun=True)  # A stored run cannot change its capacity.

import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.cli.main import main
from tests.envs.teams.support import QUIET, SMALL, first_rollout, keeper
from tests.training.support import ROOT, assert_identical

pytestmark = pytest.mark.suite
pettingzoo = pytest.importorskip("pettingzoo")
spread = pytest.importorskip("mpe2.simple_spread_v4")

from tests.envs.teams.games import Cues, Shifts  # noqa: E402

ACTED = np.array([[1, 1, 0, 0, 0], [1, 1, 1, 1, 1], [0, 0, 0, 1, 1], [0, 0, 0, 0, 0]], bool).T
SCORE = (2 * 1 + 5 * 2 + 2 * 3) / 3


@pytest.mark.parametrize("options", [{}, {"same_thread": True}, {"masks": "obs"}, {"masks": "info", "workers": 1}])
def test_agents_join_and_leave(options):
    run, batch = first_rollout(rl.make(Shifts, **options), 10, num_envs=2)
    acted, time = np.tile(ACTED, (2, 2)), np.tile(np.arange(5), 2)[:, None] + np.zeros(8)
    number = np.broadcast_to(np.tile(np.arange(1, 5), 2), acted.shape)
    obs, next_obs = (x["observation"] if "masks" in options else x for x in (batch.obs, batch.next_obs))
    np.testing.assert_array_equal(batch.mask, acted)
    np.testing.assert_array_equal(batch.reward, number * acted)
    np.testing.assert_array_equal(obs[acted], np.stack([number, time], -1)[acted])
    np.testing.assert_array_equal(next_obs[acted], np.stack([number, time + 1], -1)[acted])
    np.testing.assert_array_equal(batch.terminated, (number == 1) & (time == 1))
    np.testing.assert_array_equal(batch.truncated, ~acted | (time == 4))
    np.testing.assert_array_equal(batch.extras["age"][acted], (time - 3 * (number == 3))[acted])
    assert run.steps == run.state.step == 20
    reported = {name: run.metrics[-1][name] for name in ("return", "length", "episodes", "info/number")}
    assert reported == pytest.approx({"return": SCORE, "length": 5, "episodes": 4, "info/number": 2})


@pytest.mark.parametrize("repeat", [1, 2])
def test_each_agent_has_its_own_signals(repeat):
    env = rl.make(Shifts, signals=("number",), action_repeat=repeat)  # It equals the reward.
    run, batch = first_rollout(env, 6, num_envs=2)
    np.testing.assert_array_equal(batch.extras["number"], batch.reward)
    assert batch.reward.max() == {1: 3, 2: 4}[repeat]
    assert run.metrics[-1]["signals/number"] == pytest.approx(SCORE)
    assert rl.evaluate(run.policy, env, episodes=2).signals == pytest.approx({"number": SCORE})
    with pytest.raises(rl.UsageError, match="info of 'early' lacks the signal 'cost'"):
        rl.evaluate(run.policy, rl.make(Shifts, signals="cost", action_repeat=repeat))


def test_a_rollout_has_one_agents_steps_after_anothers():
    env = rl.make(Shifts, signals=("number",))
    steps = rl.rollout(lambda obs: int(obs[0]) % 3, env, episodes=1)
    assert steps.obs.tolist() == [[1, 0], [1, 1], *([2, t] for t in range(5)), [3, 3], [3, 4]]
    assert steps.reward.tolist() == steps.extras["number"].tolist() == steps.obs[:, 0].tolist()
    assert steps.action.tolist() == [1, 1, 2, 2, 2, 2, 2, 0, 0]
    assert (np.flatnonzero(steps.terminated).tolist(), np.flatnonzero(steps.truncated).tolist()) == ([1], [6, 8])
    central = rl.Policy(keeper(env.spaces.with_state(), 1), {}, {}, np.zeros(()))
    assert rl.rollout(central, env, episodes=1).obs["state"][:3, 0].tolist() == [100, 101, 100]


def test_an_evaluation_is_the_mean_over_those_who_took_part():
    env = rl.make(Shifts)
    evaluation = rl.evaluate(first_rollout(env, 1)[0].policy, env, episodes=13)
    np.testing.assert_allclose(evaluation.returns, [SCORE] * 13, rtol=1e-6)
    assert evaluation.lengths.tolist() == [5] * 13 and evaluation.info == {"number": 2}


def test_a_shorter_time_limit_truncates_everyone():
    _, batch = first_rollout(rl.make(Shifts, max_episode_steps=2), 3)
    assert batch.terminated[:, :2].tolist() == [[False, False], [True, False], [False, False]]
    assert batch.truncated[:, :2].tolist() == [[False, False], [False, True], [False, False]]
    assert batch.obs[:, 1, 1].tolist() == [0, 1, 0] and batch.next_obs[:, 1, 1].tolist() == [1, 2, 1]


def test_a_repeated_action_keeps_each_agents_rewards_and_last_observation():
    env = rl.make(Shifts, action_repeat=4)
    run, batch = first_rollout(env, 4)
    assert batch.mask.tolist() == [[True, True, False, False], [False, True, True, False]] * 2
    assert batch.reward.tolist() == [[2, 8, 0, 0], [0, 2, 3, 0]] * 2
    assert batch.next_obs[batch.mask].tolist() == [[1, 2], [2, 4], [2, 5], [3, 5]] * 2
    assert batch.terminated[batch.mask].tolist() == [True, False, False, False] * 2
    assert (run.metrics[-1]["return"], run.metrics[-1]["length"]) == (pytest.approx(SCORE), 2)


def test_the_time_limit_can_be_lengthened():
    assert rl.make(spread.parallel_env, max_cycles=7).spaces.time_limit == 7
    env = rl.make(spread.parallel_env, max_cycles=2, max_episode_steps=4)
    assert first_rollout(env, 5)[1].truncated[:, 0].tolist() == [False, False, False, True, False]


def test_the_state_is_the_games_own_or_else_every_observation():
    _, batch = first_rollout(rl.make(Shifts), 5, state=True)
    np.testing.assert_array_equal(batch.next_obs["state"], np.arange(101, 106)[:, None, None] + np.zeros((4, 3)))
    _, batch = first_rollout(rl.make(Cues), 4, num_envs=3, state=True)
    np.testing.assert_array_equal(batch.obs["state"], batch.obs["observation"].reshape(4, 3, 2).repeat(2, 1))


def test_only_a_critic_that_asks_reads_the_state():
    def inputs(agent):
        params = agent.shapes[0].params
        return [min((x for x in jax.tree.leaves(params[n]) if x.shape[1:] == (8,)), key=len).shape[0] for n in params]

    env = rl.make(spread.parallel_env)
    assert inputs(rl.agents.ppo(env, **SMALL)) == [18, 18]
    assert inputs(rl.agents.ppo(env, critic_only=("state",), **SMALL)) == [18 + 54, 18]


@pytest.mark.parametrize(
    ("recipe", "keywords"),
    [
        ("ppo", {"horizon": 16, "epochs": 4, "minibatches": 2, "critic_only": ("state",)}),
        ("dqn", {"warmup": 100, "batch_size": 32, "capacity": 2000}),
    ],
)
def test_each_agent_learns_from_its_own_observation(recipe, keywords):
    env = rl.make(Cues)
    agent = getattr(rl.agents, recipe)(env, hidden=(16,), learning_rate=0.02, **keywords)
    policy = rl.train(agent, env, steps=1500, **QUIET).policy
    assert policy({0: 3, 1: 1}) == {0: 3, 1: 1} and policy({1: 2}) == {1: 2} and policy({}) == {}
    assert policy(np.array([1, 2, 3])).tolist() == [1, 2, 3]
    assert rl.evaluate(policy, rl.make(Cues, size=5), episodes=10).mean_return == 1
    with pytest.raises(rl.UsageError, match="built for a team of 2, but cues has 5"):
        rl.train(agent, rl.make(Cues, size=5), steps=10, **QUIET)


def test_a_recurrent_policy_keeps_a_carry_for_each_agent():
    env = rl.make(Shifts, masks="info")
    agent = rl.agents.ppo(env, recurrent="lstm", recurrent_size=4, critic_only=("state",), **SMALL)
    policy, game = rl.train(agent, env, steps=16, **QUIET).policy, Shifts(masks="info")
    (obs, infos), carry, alone = game.reset(), policy.initial_carry(), policy.initial_carry()
    while game.agents:
        masks = {agent: infos[agent]["action_mask"] for agent in game.agents}
        actions, carry = policy.step({agent: obs[agent] for agent in game.agents}, carry, action_mask=masks)
        if "late" in game.agents:
            _, alone = policy.step(obs["late"], alone, action_mask=masks["late"])
        obs, _, _, _, infos = game.step(actions)  # It checks that they are legal.
    assert carry.keys() == {"whole", "late"}
    assert_identical(carry["late"], alone)


def test_a_run_resumes_bit_for_bit_and_exports(tmp_path, caplog):
    env = rl.make("pettingzoo/mpe/simple_spread_v4", max_cycles=5)
    agent = rl.agents.ppo(env, critic_only=("state",), **SMALL)
    whole = rl.train(agent, env, steps=64, **QUIET)
    for steps in (32, 64):
        resumed = rl.train(agent, env, steps=steps, out=tmp_path, eval_episodes=2, **QUIET)
    assert_identical(resumed.state, whole.state)
    assert not [record for record in caplog.records if "restored" in record.message]

    obs, _ = spread.parallel_env().reset(seed=0)
    actions = rl.load(tmp_path).policy(obs)
    assert actions == whole.policy(obs) and list(actions) == list(obs)
    exported = jax.export.deserialize(bytearray(whole.policy.export(tmp_path / "p.stablehlo").read_bytes()))
    assert exported.call(np.stack(list(obs.values()))).tolist() == list(actions.values())


@pytest.mark.filterwarnings("ignore:os.fork")
def test_the_command_line_scores_and_films_a_team(tmp_path, capfd):
    reader = pytest.importorskip("imageio_ffmpeg")
    run, video = str(tmp_path / "run"), str(tmp_path / "team.mp4")
    sizes = ["--hidden", "8", "--horizon", "4", "--epochs", "1", "--minibatches", "1", "--steps", "32"]
    main(["train", "ppo", "tests.envs.teams.games:Shifts", "--critic-only", "state", *sizes, "--out", run])
    capfd.readouterr()
    main(["eval", run, "--episodes", "2", "--json", "--video", video])
    assert json.loads(capfd.readouterr().out)["mean_return"] == pytest.approx(SCORE)
    _, *frames = reader.read_frames(video)
    np.testing.assert_allclose([np.frombuffer(x, np.uint8).mean() for x in frames], 40 * np.arange(6), atol=3)


def test_wrappers_are_given_the_parallel_environment():
    class Doubled(pettingzoo.utils.BaseParallelWrapper):
        def step(self, actions):
            obs, rewards, *rest = self.env.step(actions)
            return obs, {agent: 2 * x for agent, x in rewards.items()}, *rest

    assert first_rollout(rl.make(Shifts, wrappers=[Doubled]), 5)[0].metrics[-1]["return"] == pytest.approx(2 * SCORE)


def turns_in_parallel():
    return pettingzoo.utils.turn_based_aec_to_parallel(pettingzoo.make("aec", "classic/tictactoe_v3"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("pettingzoo/mpe/simple_tag_v4", r"different spaces.*'adversary_0' is Box\(-inf, inf, \(16,\).*'agent_0'"),
        ("pettingzoo/classic/tictactoe_v3", "tictactoe_v3 is turn-based"),
        (turns_in_parallel, "tictactoe_v3 is turn-based"),
        (spread.env, "Give make its parallel_env"),
        (Shifts(), "one instance of shifts.*function"),
        ("pettingzoo/mpe/simple_spred_v4", "Did you mean 'pettingzoo/mpe/simple_spread_v4'"),
    ],
)
def test_what_cannot_be_a_team_is_refused(given, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.make(given)


@pytest.mark.parametrize(
    ("fault", "message"), [("stranger", "'stranger' is not in possible_agents"), ("no last obs", "for 'whole'")]
)
def test_a_game_that_breaks_the_api_is_named(fault, message):
    with pytest.raises(rl.UsageError, match=message):
        first_rollout(rl.make(Shifts, fault=fault), 5)


def test_a_game_with_no_state_method_is_still_a_team():
    env = rl.make("pettingzoo/classic/rps_v2", max_cycles=3)
    assert rl.evaluate(rl.train(keeper(env.spaces, 1), env, steps=1, **QUIET).policy, env, episodes=4).mean_return == 0


def test_workers_need_no_jax():
    code = "import sys, jaxrl.envs.teams.games, jaxrl.envs.teams.parallel; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_what_an_agent_is_given_after_it_has_left_counts_toward_the_score():
    class Pension(Shifts):
        def step(self, actions):
            obs, rewards, terminations, truncations, infos = super().step(actions)
            if self.t == 5:
                rewards["early"], infos["early"] = 30, {"is_success": True}
            return obs, rewards, terminations, truncations, infos

    env = rl.make(Pension).joint().build()
    env.reset(seed=0)
    steps = [env.step((0,) * 4) for _ in range(5)]
    assert sum(step[1] for step in steps) == pytest.approx(SCORE + 30 / 3)
    assert steps[-1][4] == {"is_success": 1, "number": 2}

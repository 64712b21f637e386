"""What each suite that is stepped on the host needs beyond the conformance test."""

import functools
import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.cli.main import main
from jaxrl.envs.gym.trial import run_trial
from jaxrl.envs.make import make, remake
from jaxrl.errors import UsageError
from jaxrl.runs.recorded import recorded_env
from tests.envs.support import Counter, random_actions, rollout
from tests.training.support import assert_identical

pytestmark = pytest.mark.suite
SUITES = {
    "dm_control": ("dm_control/cartpole-balance", {}),
    "ale_py": ("ALE/Breakout-v5", {"obs_type": "ram"}),
    "envpool": ("envpool/CartPole-v1", {}),
    "minigrid": ("MiniGrid-Fetch-5x5-N2-v0", {}),
    "gymnasium_robotics": ("FetchReach-v4", {}),
}


def played(env, n=2, steps=12, seed=0):
    with env.open(n, seed) as stepper:
        return [stepper.obs, *rollout(env, stepper, n, steps)]


@pytest.mark.parametrize("module", SUITES)
def test_a_seed_decides_the_episodes_with_or_without_workers(module):
    pytest.importorskip(module)
    name, kwargs = SUITES[module]
    env, shared = (make(name, max_episode_steps=25, workers=workers, **kwargs) for workers in (0, 1))
    first = played(env, steps=30)
    np.testing.assert_equal(played(shared, steps=30), first)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(played(env, steps=30, seed=1), first)
    assert run_trial(env).repeats


@pytest.mark.parametrize(
    ("module", "name"),
    [(module, SUITES[module][0]) for module in ("dm_control", "minigrid", "gymnasium_robotics")]
    + [("gymnasium_robotics", "PointMaze_UMaze-v3")],
)
def test_later_episodes_are_restored_exactly(module, name):
    pytest.importorskip(module)
    env = make(name, max_episode_steps=5)
    with env.open(2, 0) as first, env.open(2, 0) as second:
        rollout(env, first, 2, 13)
        assert second.restore(first.snapshot())
        np.testing.assert_equal(rollout(env, second, 2, 6), rollout(env, first, 2, 6))


def test_adapters_that_workers_import_need_no_jax():
    modules = ", ".join(f"jaxrl.envs.adapters.from_{x}" for x in ("atari", "dm_control", "minigrid", "robotics"))
    code = f"import sys, jaxrl.envs.gym.wrapper_names, {modules}; print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_a_users_own_id_may_start_like_a_suites(monkeypatch):
    monkeypatch.setitem(
        gymnasium.registry, "FetchBall-v0", gymnasium.envs.registration.EnvSpec("FetchBall-v0", Counter)
    )
    assert make("FetchBall").source["id"] == "FetchBall-v0"


def test_a_run_from_before_its_time_limit_was_found_still_resumes(tmp_path):
    env = make("jaxrl/CartPole-v1")
    train = functools.partial(rl.train, rl.agents.a2c(env, hidden=(4,), num_envs=2, horizon=4), env, out=tmp_path)
    train(steps=8, eval_episodes=1, progress=False)
    manifest = json.loads((tmp_path / "run.json").read_text())
    manifest["settings"]["spaces"]["time_limit"], manifest["format_version"] = None, 1
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    assert train(steps=16, eval_episodes=1, progress=False).steps == 16


@pytest.mark.slow
def test_a_run_keeps_the_bound_that_its_bytes_were_divided_by(tmp_path):
    def run(bound, steps, out):
        space = gymnasium.spaces.Box(0, bound, (1,), np.uint8)
        env = make(lambda: gymnasium.wrappers.TransformObservation(Counter(), np.uint8, space))
        agent = rl.agents.a2c(env, hidden=(4,), num_envs=1, horizon=2, normalize=False)
        return rl.train(agent, env, steps=steps, out=tmp_path / out, eval_every=0, progress=False)

    run(255, 2, "resumed")
    resumed = run(10, 4, "resumed")
    assert_identical(resumed.policy.params, run(255, 4, "whole").policy.params)
    assert resumed.agent.spaces.obs.high == 255


class TestControl:
    @pytest.fixture
    def suite(self):
        return pytest.importorskip("dm_control.suite")

    def test_its_time_limit_is_found_and_can_be_lengthened(self, suite):
        assert make("dm_control/cheetah-run").spaces.time_limit == 1000
        assert make("dm_control/cheetah-run", action_repeat=2).spaces.time_limit == 500
        for options, length in ({}, 5), ({"max_episode_steps": 8}, 8):
            steps = played(make("dm_control/cartpole-balance", time_limit=0.05, **options), 1, 8)[1:]
            assert [outcome.truncated[0] for outcome, _ in steps].index(True) == length - 1

    def test_an_object_is_copied_and_left_alone(self, suite):
        theirs = suite.load("finger", "turn_easy", {"time_limit": 0.1})
        by_id = played(make("dm_control/finger-turn_easy", time_limit=0.1))
        for given in (theirs, lambda: theirs):
            np.testing.assert_equal(played(make(given)), by_id)
        np.testing.assert_equal(played(make(theirs, workers=1)), by_id)
        assert theirs.physics.time() == 0 and make(theirs).spaces.time_limit == 5

    def test_copies_of_a_task_that_draws_its_model_are_alike(self, suite):
        env = make("dm_control/lqr-lqr_2_1")
        np.testing.assert_equal(played(env), played(env))
        assert env.spaces.time_limit is None

    def test_a_misspelling_is_corrected(self, suite):
        with pytest.raises(UsageError, match="Did you mean 'dm_control/cheetah-run'"):
            make("dm_control/cheetah_run")


class TestAtari:
    @pytest.fixture(autouse=True)
    def suite(self):
        pytest.importorskip("ale_py")

    def test_preprocessing_is_gymnasiums(self):
        env = remake(make("ALE/Pong", preprocess=True).source)
        assert (env.name, env.spaces.obs.shape, env.spaces.time_limit) == ("ALE/Pong-v5", (4, 84, 84), 27_000)
        theirs = gymnasium.wrappers.AtariPreprocessing(gymnasium.make("ALE/Pong-v5", frameskip=1))
        theirs, ours = gymnasium.wrappers.FrameStackObservation(theirs, 4), env.build()
        np.testing.assert_equal(ours.reset(seed=3)[0], theirs.reset(seed=3)[0])
        for action in np.random.default_rng(0).integers(6, size=40):
            np.testing.assert_equal(ours.step(action)[:4], theirs.step(action)[:4])

    @pytest.mark.parametrize(("game", "kwargs"), [("Backgammon", {}), ("Breakout", {"continuous": True})])
    def test_a_game_without_a_no_op_is_preprocessed(self, game, kwargs):
        assert played(make(f"ALE/{game}-v5", preprocess=True, **kwargs), 1, 1)[0].shape == (1, 4, 84, 84)

    def test_the_limit_on_frames_becomes_one_on_steps(self):
        assert make("ALE/Pong-v5", frameskip=2, max_num_frames_per_episode=41).spaces.time_limit == 21
        steps = played(make("ALE/Pong-v5", max_num_frames_per_episode=8, max_episode_steps=5), 1, 5)[1:]
        assert [outcome.truncated[0] for outcome, _ in steps] == [False] * 4 + [True]

    @pytest.mark.parametrize(
        ("kwargs", "message"), [({"obs_type": "ram"}, "screen"), ({"preprocess": "no"}, "true or")]
    )
    def test_refusals(self, kwargs, message):
        with pytest.raises(UsageError, match=message):
            make("ALE/Pong-v5", **{"preprocess": True} | kwargs)


class TestEnvPool:
    @pytest.fixture
    def envpool(self):
        return pytest.importorskip("envpool")

    def test_an_object_gives_its_settings_and_the_run_gives_the_seed(self, envpool):
        env = make(envpool.make_gymnasium("Pendulum-v1", num_envs=3, batch_size=2, seed=7, max_episode_steps=4))
        assert (env.num_envs, env.spaces.time_limit) == (3, 4)
        np.testing.assert_equal(played(env, 3), played(make("envpool/Pendulum-v1", max_episode_steps=4), 3))
        with env.open(3, 0) as first, env.open(3, 1) as second:
            assert len(np.unique([*first.obs, *second.obs], axis=0)) == 6

    def test_a_repeated_action_stops_at_each_copys_own_end(self, envpool):
        env, plain = make("envpool/CartPole-v1", action_repeat=3), make("envpool/CartPole-v1")

        def episodes(env, steps):
            """The return and the final observation of each copy's episodes of pushing left."""
            found, totals = [[] for _ in range(8)], np.zeros(8)
            with env.open(8, 0) as stepper:
                for _ in range(steps):
                    outcome = stepper.step(np.zeros(8, np.int32))
                    totals += outcome.reward
                    for i in np.flatnonzero(outcome.terminated):
                        found[i].append((totals[i], outcome.next_obs[i]))
                        totals[i] = 0
            return [copy[:3] for copy in found]

        expected = episodes(plain, 40)
        np.testing.assert_equal(episodes(env, 16), expected)
        assert len({total % 3 for copy in expected for total, _ in copy}) > 1 and env.spaces.time_limit == 167

    @pytest.mark.parametrize(("repeat", "length"), [(1, 3), (2, 2)])
    @pytest.mark.parametrize("name", ["CliffWalking-v0", "Catch-v0", "CartPole-v1"])
    def test_the_time_limit_ends_episodes_in_every_family(self, envpool, name, repeat, length):
        first, *steps = played(make(f"envpool/{name}", max_episode_steps=3, action_repeat=repeat), 2, 3 * length + 3)
        assert not any(outcome.terminated.any() for outcome, _ in steps)
        ends = [(outcome.mask[0], outcome.truncated[0]) for outcome, _ in steps]
        assert ends == [*[(True, False)] * (length - 1), (True, True), (False, True)] * 3
        if name == "CliffWalking-v0":
            np.testing.assert_equal(steps[length][1], first)

    @pytest.mark.parametrize(
        ("name", "choices"),
        [("Play2048-v1", (4,)), ("Tetris-v0", (40,)), ("Minesweeper-v0", (100,)), ("Cleaner-v0", (4, 4, 4))],
    )
    def test_masks_are_found_and_mean_what_they_say(self, envpool, name, choices):
        env = make(f"envpool/{name}")
        assert env.spaces.masked and env.spaces.choices == choices
        with env.open(4, 0) as stepper:
            ended = []
            for _ in range(2):  # An illegal move would end the game.
                legal = stepper.obs["action_mask"].reshape(4, len(choices), -1) != 0
                last = np.int32(legal.shape[-1] - 1 - legal[..., ::-1].argmax(-1))
                ended.append(stepper.step(last if choices[1:] else last[:, 0]).terminated)
            assert not np.any(ended, 0).all()

    @pytest.mark.parametrize("name", ["envpool/Play2048-v1", "envpool/Tetris-v0"])
    def test_a_run_that_ignored_its_mask_is_scored_and_resumed_without_one(self, name, envpool, tmp_path):
        def train(env, steps):
            agent = rl.agents.a2c(env, hidden=(4,), num_envs=1, horizon=2)
            return rl.train(agent, env, steps=steps, out=tmp_path, eval_every=0, progress=False)

        train(make(name, action_mask=False), 2)
        with pytest.raises(UsageError, match="Resume with the same settings"):
            train(make(name), 4)
        manifest = json.loads((tmp_path / "run.json").read_text())
        manifest["settings"]["env"]["action_mask"], manifest["format_version"] = None, 1
        (tmp_path / "run.json").write_text(json.dumps(manifest))
        assert not recorded_env(tmp_path).spaces.masked
        assert not train(make(name), 4).agent.spaces.masked
        flags = "--hidden 4 --num-envs 1 --horizon 2 --eval-every 0 --steps 6"
        assert main(["train", "a2c", name, *flags.split(), "--out", str(tmp_path)]) == 0
        assert rl.load(tmp_path).steps == 6

    def test_vector_wrappers_apply_to_each_new_pool(self, envpool):
        env = make("envpool/CartPole-v1", wrappers=["gymnasium.wrappers.vector:ClipReward(max_reward=0.5)"])
        assert played(remake(env.source), 3, 1)[1][0].reward.tolist() == [0.5] * 3

    def test_only_scores_are_reported(self, envpool):
        with make("envpool/HalfCheetah-v4", max_episode_steps=1).open(1, 0) as stepper:
            stepper.step(np.zeros((1, 6), np.float32))
            assert set(stepper.infos[0]) == {"reward_run", "reward_ctrl", "x_position", "x_velocity"}

    def test_refusals(self, envpool):
        wrapped = gymnasium.vector.VectorWrapper(envpool.make_gymnasium("CartPole-v1"))
        for env, kwargs, message in [
            ("envpool/Cartpole-v1", {}, "Did you mean 'envpool/CartPole-v1'"),
            ("envpool/CartPole-v1", {"seed": 1}, "the run seeds its pool"),
            ("envpool/CartPole-v1", {"gravity": 1}, "unexpected keyword argument 'gravity'"),
            ("envpool/TicTacToe-v1", {}, "several players"),
            (envpool.make_dm("CartPole-v1"), {}, "make_gymnasium"),
            (wrapped, {}, "cannot be seeded"),
        ]:
            with pytest.raises(UsageError, match=message):
                make(env, **kwargs)


class TestMiniGrid:
    @pytest.fixture(autouse=True)
    def suite(self):
        pytest.importorskip("minigrid")

    def test_every_task_numbers_its_own_missions(self):
        rng = np.random.default_rng(0)
        for name in [x for x in gymnasium.registry if x.startswith("MiniGrid-") and "WFC" not in x]:
            env = make(name)
            with env.open(2, 0) as stepper:
                stepper.step(random_actions(env.spaces, rng, 2))
                assert stepper.obs["image"].shape == (2, 7, 7, 3) and env.spaces.time_limit, name

    def test_a_mission_that_varies_is_observed(self):
        assert set(make("MiniGrid-Empty-5x5-v0").spaces.obs) == {"image", "direction"}
        env, seen = make("MiniGrid-GoToDoor-5x5-v0").build(), set()
        colors = env.unwrapped.observation_space["mission"].ordered_placeholders[0]
        for seed in range(10):
            (index,) = env.reset(seed=seed)[0]["mission"]
            assert env.unwrapped.mission == f"go to the {colors[index]} door"
            seen.add(index)
        assert len(seen) > 1

    def test_wrappers_get_the_suites_own_observations(self):
        def spaces(wrapper):
            return make("minigrid:MiniGrid-Empty-5x5-v0", wrappers=[f"minigrid.wrappers:{wrapper}"]).spaces.obs

        assert spaces("ImgObsWrapper").dtype == np.uint8 and spaces("FlatObsWrapper").shape == (2835,)
        assert spaces("RGBImgPartialObsWrapper")["image"].shape == (56, 56, 3)
        assert set(make(lambda: gymnasium.make("MiniGrid-Empty-5x5-v0")).spaces.obs) == {"image", "direction"}

    @pytest.mark.parametrize(
        ("wrappers", "bound"),
        [
            (["ImgObs"], 10),
            (["FullyObs"], 10),
            (["FlatObs"], 10),
            (["OneHotPartialObs", "ImgObs"], 1),
            (["RGBImgPartialObs", "ImgObs"], 255),
        ],
    )
    def test_a_grid_of_bytes_declares_its_true_bound(self, wrappers, bound):
        env = make("minigrid:MiniGrid-DoorKey-5x5-v0", wrappers=[f"minigrid.wrappers:{x}Wrapper" for x in wrappers])
        space, seen = (x["image"] if isinstance(x, dict) else x for x in (env.spaces.obs, played(env)[0]))
        assert bound / 2 <= seen.max() <= space.high.max() == bound

    def test_a_longer_time_limit_holds(self):
        env = make("MiniGrid-Empty-5x5-v0", max_episode_steps=110)
        with env.open(1, 0) as stepper:
            assert [stepper.step(np.zeros(1, np.int32)).truncated[0] for _ in range(110)].index(True) == 109

    def test_free_text_is_refused(self):
        with pytest.raises(UsageError, match="cannot be numbered"):
            make("minigrid:BabyAI-GoToLocal-v0")

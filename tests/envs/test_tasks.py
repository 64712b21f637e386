import itertools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import stats

from jaxrl.envs.make import make
from jaxrl.envs.registry import TASKS, register
from jaxrl.envs.tasks import maze, mimic, t_maze

KEY = jax.random.key(0)
TWINS = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]


def resets(env, n):
    return jax.device_get(jax.jit(lambda: jax.vmap(env.reset)(jax.random.split(KEY, n)))())


def steps(env):
    step = jax.jit(jax.vmap(env.step, (0, 0, None)))
    return lambda state, action: jax.device_get(step(state, action, KEY))


@pytest.mark.parametrize("name", TWINS)
def test_every_step_matches_gymnasium(name):
    ours, theirs = make(f"jaxrl/{name}"), gymnasium.make(name)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.time_limit == theirs.spec.max_episode_steps
    theirs.reset(seed=0)
    theirs.action_space.seed(0)
    rng, rows = np.random.default_rng(0), []
    for _ in range(1500):
        state, action = np.array(theirs.unwrapped.state, np.float32), theirs.action_space.sample()
        if name not in ("CartPole-v1", "Pendulum-v1") and rng.random() < 0.8:
            # Pushing along the motion reaches the goal and the walls, which random actions do not.
            push = np.sign(state[-1])
            action = int(push) + 1 if ours.spaces.discrete else np.array([push], np.float32)
        obs, reward, terminated, truncated, _ = theirs.step(action)
        rows.append((state, action, obs, reward, terminated))
        if terminated or truncated:
            theirs.reset()
    states, actions, *expected = map(np.array, zip(*rows, strict=True))
    assert expected[2].any() == (name != "Pendulum-v1")
    for a, b in zip(steps(ours)(states, actions)[1:], expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-5, atol=1e-6 if "Car" in name else 2e-5)


@pytest.mark.parametrize("name", TWINS)
def test_resets_are_distributed_as_gymnasium_s(name):
    theirs = gymnasium.make(name)
    theirs.reset(seed=0)
    expected = np.array([theirs.reset()[0] for _ in range(3000)])
    _, obs = resets(make(f"jaxrl/{name}"), 3000)
    assert stats.ks_2samp(obs, expected).pvalue.min() > 1e-3


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("name", TASKS)
def test_gymnasium_can_make_every_task(name):
    register()
    env = gymnasium.make(name)
    assert env.spec.max_episode_steps == make(name).time_limit
    check_env(env.unwrapped, skip_render_check=True)


def test_multi_goal():
    env = make("jaxrl/MultiGoal-v0")
    states = np.array([[0, 0], [3.5, 0], [3, 0], [6.5, 3]], np.float32)
    _, obs, reward, terminated = steps(env)(states, np.array([[1, 0], [1, 0], [1, 0], [5, 0]], np.float32))
    assert reward.tolist() == [-46, -20.25, -31, -43] and terminated.tolist() == [False, True, False, False]
    assert obs[-1].tolist() == [7, 3] and sorted(env.goals.tolist()) == [[-5, 0], [0, -5], [0, 5], [5, 0]]
    assert stats.kstest(resets(env, 1000)[1].ravel(), stats.norm(0, 0.1).cdf).pvalue > 1e-3


def test_the_t_maze_needs_memory():
    env = make("jaxrl/TMaze-v0", length=3)
    step, (start, first) = steps(env), resets(env, 400)
    up = first[:, 0] > 0
    assert 0.4 < up.mean() < 0.6

    def returns(policy):
        state, obs, total, running = start, first, np.zeros(400), np.ones(400, bool)
        for _ in range(env.time_limit):
            state, obs, reward, terminated = step(state, policy(obs))
            total, running = total + running * reward, running & ~terminated
        return total

    assert (returns(lambda obs: np.where(obs[:, 1], np.where(up, t_maze.UP, t_maze.DOWN), t_maze.FORWARD)) == 1).all()
    # Every deterministic table over the four observations fails on one of the two cues.
    for table in map(np.array, itertools.product(range(3), repeat=4)):
        total = returns(lambda obs, table=table: table[(obs @ [1, 2] + 1).astype(int)])
        assert total[up].mean() + total[~up].mean() <= 1


def test_the_maze_is_short_but_out_of_reach_of_chance():
    env, cells = make("jaxrl/Maze-v0"), np.argwhere(maze.GRID != "#")
    index = {tuple(cell): i for i, cell in enumerate(cells)}
    after, obs, reward, terminated = steps(env)(cells.repeat(4, axis=0), np.tile(np.arange(4), len(cells)))
    assert len(np.unique(obs, axis=0)) == len(cells) and (reward == terminated).all()
    successors, arrivals = np.array([index[tuple(cell)] for cell in after]), []
    chance = np.eye(len(cells))[index[tuple(resets(env, 1)[0][0])]]
    for _ in range(env.time_limit):
        flow = chance.repeat(4) / 4
        arrivals.append(flow @ terminated)
        chance = np.bincount(successors, flow * ~terminated, len(cells))
    assert np.flatnonzero(arrivals)[0] + 1 == 38
    assert 1e-7 < sum(arrivals) < 1e-5


def test_catch_can_be_won_from_its_pixels():
    env = make("jaxrl/Catch-v0")
    step, (start, first) = steps(env), resets(env, 200)
    assert first.dtype == np.uint8 and first.shape == (200, 16, 16, 1) and len(np.unique(start[:, 1])) == 16

    def follow(obs):
        ball, paddle = ((obs[..., 0] == shade).any(axis=1).argmax(axis=1) for shade in (255, 128))
        return np.sign(ball - paddle - 1) + 1

    for policy, expected in ((follow, 1), (lambda obs: np.ones(200, int), np.where(abs(start[:, 1] - 8) <= 1, 1, -1))):
        state, obs = start, first
        for t in range(15):
            state, obs, reward, terminated = step(state, policy(obs))
            assert (terminated == (t == 14)).all()
            np.testing.assert_array_equal(reward, expected if t == 14 else 0)


def test_the_arm_loses_energy_only_to_its_damping():
    def energy(angles, speeds):
        turns, rates = jnp.cumsum(angles), jnp.cumsum(speeds)
        velocities = mimic.LENGTH * jnp.cumsum(rates * jnp.stack([jnp.cos(turns), jnp.sin(turns)]), 1)
        return jnp.sum(velocities**2) / 2 - mimic.GRAVITY * mimic.LENGTH * jnp.sum(jnp.cumsum(jnp.cos(turns)))

    def excess(angles, speeds, torques):
        power = jax.jvp(energy, (angles, speeds), (speeds, mimic.acceleration(angles, speeds, torques)))[1]
        return power - (torques - mimic.DAMPING * speeds) @ speeds

    drawn = np.random.default_rng(0).normal(0, 2, (3, 50, 2)).astype(np.float32)
    np.testing.assert_allclose(jax.jit(jax.vmap(excess))(*drawn), 0, atol=2e-3)


@pytest.mark.parametrize("helped", [True, False])
def test_the_arm_starts_on_its_clip_and_a_limp_one_strays(helped):
    env = make("jaxrl/Mimic-v0", reference_starts=helped, early_termination=helped)
    step, (state, _) = steps(env), resets(env, 200)
    np.testing.assert_allclose(state[1], np.stack([state[0], np.sin(state[0])], 1), atol=1e-5)
    assert np.ptp(state[0]) == pytest.approx(2 * np.pi * helped, abs=0.2)
    rewards, ended = [], False
    for _ in range(50):
        state, _, reward, terminated = step(state, np.zeros((200, 2), np.float32))
        rewards, ended = [*rewards, reward.mean()], ended | terminated
    assert rewards[0] > 0.8 and np.mean(rewards) < 0.4
    assert (ended == helped).all()

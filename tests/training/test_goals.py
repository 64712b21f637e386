"""Hindsight is right, or refused, wherever something stands between `compute_reward` and replay."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeReward, RecordEpisodeStatistics, TransformObservation, TransformReward, vector

import jaxrl as rl
from jaxrl.training.goals import require_known_ends, require_one_task

LINE = Box(-9.0, 9.0, (1,))


class Far(gymnasium.Env):
    """Chance never reaches its goal, so every reward is 0."""

    observation_space, action_space, bonus = Dict(achieved_goal=LINE, desired_goal=LINE), Box(-1.0, 1.0, (1,)), 0

    def reset(self, *, seed=None, options=None):
        return {"achieved_goal": np.float32([1]), "desired_goal": np.float32([5])}, {}

    def step(self, action):
        obs, info = {"achieved_goal": action, "desired_goal": np.float32([5])}, {"effort": abs(action[0])}
        reached = self.compute_terminated(**obs, info=info)
        return obs, self.compute_reward(**obs, info=info) + self.bonus * reached, reached, False, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 * (abs(achieved_goal - desired_goal)[0] < 0.1)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return abs(achieved_goal - desired_goal)[0] < 0.1


class CompiledFar(rl.CompiledEnv):
    observation_space, action_space, bonus = Far.observation_space, Far.action_space, 0
    compute_reward, compute_terminated = Far.compute_reward, Far.compute_terminated

    def reset(self, key):
        return jnp.zeros(()), Far.reset(self)[0]

    def step(self, state, action, key):
        return state, *Far.step(self, action)


class Tripled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 3 * reward

    def compute_reward(self, *arguments):
        return 3 * self.env.compute_reward(*arguments)


class Falls(gymnasium.Env):
    observation_space, action_space = Far.observation_space, Far.action_space
    reset, compute_reward = Far.reset, Far.compute_reward

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


def like(base, **members):
    return type(base.__name__, (base,), members)


def costly(self, achieved_goal, desired_goal, info):
    return Far.compute_reward(self, achieved_goal, desired_goal, info) - info.get("effort", 0)


def discounted(self, achieved_goal, desired_goal, info):
    return Far.compute_reward(self, achieved_goal, desired_goal, info) * info.get("effort", 1)


def halved(obs):
    return {key: x / 2 for key, x in obs.items()}


def tried(env, built_for=None, **options):
    env = rl.make(env, **options)
    require_one_task([rl.agents.naf(rl.make(built_for or env), hindsight=4)], env)
    return env


@pytest.mark.parametrize(
    ("env", "options", "prize"),
    [
        (like(Far, compute_reward=costly), {"wrappers": [RecordEpisodeStatistics]}, 1),
        (like(CompiledFar, compute_reward=costly), {"max_episode_steps": 5}, 1),
        (Far, {"wrappers": [Tripled]}, 3),
        (SyncVectorEnv([Far] * 2), {"wrappers": [vector.RecordEpisodeStatistics]}, 1),
    ],
)
def test_a_cost_in_info_and_a_wrapper_with_its_own_method_are_accepted_and_the_trial_leaves_no_trace(
    env, options, prize
):
    reward, *_ = tried(env, **options).spaces.judge(np.float32([[0], [0]]), np.float32([[0], [5]]))
    assert reward.tolist() == [prize, 0]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Far, {"action_repeat": 2}, "Leave out action_repeat"),
        (CompiledFar, {"action_repeat": 2}, "Leave out action_repeat"),
        (SyncVectorEnv([Far] * 2), {"action_repeat": 2}, "Leave out action_repeat"),
        (Far, {"wrappers": [lambda env: TransformReward(env, lambda r: 3 * r)]}, "paid 3 where .* gives 1"),
        (Far, {"wrappers": [NormalizeReward]}, "paid .* where its compute_reward gives 1"),
        (SyncVectorEnv([Far] * 2), {"wrappers": [vector.NormalizeReward]}, "changes its rewards"),
        (Far, {"wrappers": [lambda env: TransformObservation(env, halved, None)]}, "changes its goals"),
        (SyncVectorEnv([Far]), {"wrappers": [lambda env: vector.TransformObservation(env, halved)]}, "its goals"),
        (like(Far, bonus=10), {}, "paid 11 where"),
        (like(CompiledFar, bonus=10), {}, "paid 11 where"),
        (like(Far, compute_reward=discounted), {}, "the same for every goal"),
        (Far, {"wrappers": [Tripled], "built_for": Far}, "Build the agent for the environment"),
        (Falls, {}, "Define compute_terminated"),
        (
            like(Far, compute_terminated=lambda *_, **__: True, step=lambda self, _: (self.reset()[0], 0, 0, 0, {})),
            {},
            "do not terminate",
        ),
    ],
)
def test_what_would_teach_another_task_is_refused(env, options, message):
    with pytest.raises(rl.UsageError, match=message):
        tried(env, **options)


def test_ends_that_show_only_in_training_stop_the_run():
    require_known_ends({"hindsight/wrong_ends": 0.001})
    with pytest.raises(rl.UsageError, match="Define compute_terminated"):
        require_known_ends({"hindsight/wrong_ends": 0.5})

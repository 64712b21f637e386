"""What is trained, where, and for how long."""

import dataclasses
from typing import Any

import gymnasium
import jax
import numpy as np

import jaxrl as rl
from benchmarks.abilities.experiment import Experiment
from benchmarks.abilities.goal_following import goal_following
from benchmarks.abilities.routes import routes
from benchmarks.abilities.tasks import Field, Television, TwoRoutes


class HideVelocities(gymnasium.ObservationWrapper):
    """Leaves CartPole only the cart's position and the pole's angle."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]


def t_maze(length: int, steps: int, agent: str, **changes: Any) -> Experiment:
    # Gradients stop at a rollout's edge, so a rollout must hold whole episodes.
    longer = {"horizon": 4 * length, "gamma": 1 - 0.3 / length} if length > 10 else {}
    changes |= longer | {"decay_steps": steps}
    return Experiment(agent, "jaxrl/TMaze-v0", steps, changes, {"length": length}, episodes=200)


def blind_cartpole(**changes: Any) -> Experiment:
    sizes = {"hidden": [32], "num_envs": 32, "horizon": 32, "epochs": 4, "minibatches": 4}
    changes |= sizes | {"learning_rate": 3e-3, "decay_steps": 250_000, "gamma": 0.98}
    return Experiment("ppo", "CartPole-v1", 250_000, changes, {"wrappers": [f"{__name__}:HideVelocities"]}, 20)


def field(weight: float) -> Experiment:
    sizes = {"hidden": [32], "recurrent_size": 32, "goal_size": 2, "num_envs": 16, "decay_steps": 500_000}
    rates = {"learning_rate": 3e-3, "gamma": 0.9, "manager_gamma": 0.99, "random_goals": 0.5}
    changes = sizes | rates | {"intrinsic_weight": weight}
    return Experiment("feudal", Field, 500_000, changes, episodes=100, measure=goal_following)


def television(agent: str, steps: int, **changes: Any) -> Experiment:
    return Experiment(agent, Television, steps, rl.agents.preset(agent, "jaxrl/Maze-v0") | changes)


def mimic(**without: bool) -> Experiment:
    return Experiment("deepmimic", "jaxrl/Mimic-v0", 150_000, env_keywords=without, episodes=100, scored_on={})


def two_routes(agent: str, **changes: Any) -> Experiment:
    sizes = SMALL | {"num_envs": 1, "warmup": 500, "gamma": 0.9}
    return Experiment(agent, TwoRoutes, 10_000, sizes | changes, episodes=100, measure=routes)


def uniform(experiment: Experiment, run: rl.Run, seed: int) -> dict[str, float]:
    """With all weights at zero, every action has the same logit."""
    policy = dataclasses.replace(run.policy, params=jax.tree.map(np.zeros_like, run.policy.params))
    played = rl.evaluate(policy, experiment.environment, episodes=experiment.episodes, seed=seed, sample=True)
    return {"uniform": played.mean_return}


ICM, RND = {"curiosity": True}, {"curiosity": True, "curiosity_model": "rnd"}
SMALL = {"hidden": [64, 64], "batch_size": 64, "learning_rate": 1e-3, "tau": 0.02, "updates": 1, "n_step": 1}
LOCOMOTION = SMALL | {"num_envs": 2, "warmup": 2000}
RIVALS = {"sql": {"particles": 8, "samples": 8, "reward_scale": 30.0}, "sac": {}, "ddpg": {}}

TABLES = {
    "sql": {
        f"`{agent}` on {task}": Experiment(agent, task, steps, LOCOMOTION | changes, episodes=5, preset=False)
        for task, steps in (("HalfCheetah-v5", 40_000), ("Reacher-v5", 20_000))
        for agent, changes in RIVALS.items()
    },
    "routes": {
        "`sql`": two_routes("sql", reward_scale=3.0, particles=8),
        "`sac`": two_routes("sac"),
        "`sac` at the temperature of `sql`": two_routes("sac", alpha=1 / 3, learn_alpha=False, normalize=False),
    },
    "t-maze": {
        "10 cells, no memory": t_maze(10, 200_000, "ppo"),
        "10 cells, LSTM": t_maze(10, 200_000, "ppo", recurrent="lstm"),
        "100 cells, LSTM": t_maze(100, 1_000_000, "ppo", recurrent="lstm"),
        "100 cells, dilated LSTM": t_maze(100, 1_000_000, "ppo", recurrent="dilated"),
        "30 cells, `feudal`": t_maze(30, 2_500_000, "feudal", learning_rate=1.5e-3, manager_gamma=0.99),
    },
    "blind-cartpole": {"no memory": blind_cartpole(), "LSTM": blind_cartpole(recurrent="lstm", recurrent_size=32)},
    "field": {f"`intrinsic_weight={weight}`": field(weight) for weight in (0.3, 0.0)},
    "maze": {
        "`ppo`": Experiment("ppo", "jaxrl/Maze-v0", 400_000),
        "`ppo` with ICM": Experiment("ppo", "jaxrl/Maze-v0", 400_000, ICM),
        "`dqn`": Experiment("dqn", "jaxrl/Maze-v0", 150_000),
        "`dqn` with ICM": Experiment("dqn", "jaxrl/Maze-v0", 150_000, ICM),
        "`dqn` with RND": Experiment("dqn", "jaxrl/Maze-v0", 150_000, RND),
    },
    "television": {
        "`dqn`": television("dqn", 300_000),
        "`dqn` with ICM": television("dqn", 300_000, **ICM),
        "`dqn` with RND": television("dqn", 300_000, **RND),
        "`dqn` with RND, `stored_bonus=True`": television("dqn", 300_000, **RND, stored_bonus=True),
    },
    "mimic": {
        "`deepmimic`": mimic(),
        "without reference-state starts": mimic(reference_starts=False),
        "without early termination": mimic(early_termination=False),
    },
    "a3c": {
        f'`rule="{rule}"`': Experiment("a3c", "jaxrl/Pendulum-v1", 2_000_000, {"rule": rule}, episodes=100)
        for rule in ("arrival", "average")
    },
    "kl": {
        f"`{agent}`": Experiment(agent, "Hopper-v5", 200_000, episodes=10, preset=False) for agent in ("ppo", "ppo_kl")
    },
    "pixels": {
        "`ppo` on Catch": Experiment("ppo", "jaxrl/Catch-v0", 60_000, {"decay_steps": 60_000}, measure=uniform),
        "`dqn` on Catch": Experiment("dqn", "jaxrl/Catch-v0", 40_000),
    },
}

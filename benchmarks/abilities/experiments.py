"""What is trained, where, and for how long."""

import dataclasses
import functools
import json
from typing import Any

import gymnasium
import numpy as np

import jaxrl as rl


class HideVelocities(gymnasium.ObservationWrapper):
    """Leaves CartPole only the cart's position and the pole's angle."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]


@dataclasses.dataclass(frozen=True, eq=False)
class Experiment:
    """A recipe with its preset for the task and `changes`. All seeds share one compiled agent."""

    agent: str
    env: str
    steps: int
    changes: dict[str, Any] = dataclasses.field(default_factory=dict)
    env_keywords: dict[str, Any] = dataclasses.field(default_factory=dict)
    episodes: int = 1000
    goals: bool = False  # Also measure how the worker follows goals.
    uniform: bool = False  # Also score uniformly random actions.

    @property
    def keywords(self) -> dict[str, Any]:
        return rl.agents.preset(self.agent, self.env) | self.changes

    @property
    def setup(self) -> dict[str, Any]:
        """What a result depends on, as JSON."""
        fields = {
            name: getattr(self, name) for name in ("agent", "env", "env_keywords", "steps", "keywords", "episodes")
        }
        return json.loads(json.dumps(fields))

    @functools.cached_property
    def environment(self) -> Any:
        return rl.make(self.env, **self.env_keywords)

    @functools.cached_property
    def built(self) -> rl.Agent:
        return rl.agents.RECIPES[self.agent](self.environment, **self.keywords)


def t_maze(length: int, steps: int, agent: str, *, goals: bool = False, **changes: Any) -> Experiment:
    # Gradients stop at a rollout's edge, so a rollout must hold whole episodes.
    longer = {"horizon": 4 * length, "gamma": 1 - 0.3 / length} if length > 10 else {}
    changes |= longer | {"decay_steps": steps}
    return Experiment(agent, "jaxrl/TMaze-v0", steps, changes, {"length": length}, goals=goals)


def blind_cartpole(**changes: Any) -> Experiment:
    sizes = {"hidden": [32], "recurrent_size": 32, "num_envs": 32, "horizon": 32, "epochs": 4, "minibatches": 4}
    changes |= sizes | {"learning_rate": 3e-3, "decay_steps": 250_000, "gamma": 0.98}
    return Experiment("ppo", "CartPole-v1", 250_000, changes, {"wrappers": [f"{__name__}:HideVelocities"]}, 20)


def feudal_cartpole(steps: int = 200_000, **changes: Any) -> Experiment:
    return Experiment("feudal", "jaxrl/CartPole-v1", steps, changes | {"decay_steps": steps}, episodes=100, goals=True)


CURIOUS = {"curiosity": True, "curiosity_weight": 0.002, "curiosity_size": 64}
MAZE_DQN = {
    "hidden": [64, 64],
    "batch_size": 64,
    "num_envs": 16,
    "capacity": 20_000,
    "n_step": 3,
    "learning_rate": 1e-3,
}
MINATAR = {
    "hidden": [64],
    "num_envs": 32,
    "horizon": 32,
    "epochs": 2,
    "minibatches": 4,
    "learning_rate": 2e-3,
    "entropy": 0.01,
}

EXPERIMENTS = {
    "tmaze-10/feed-forward": t_maze(10, 200_000, "ppo"),
    **{
        f"tmaze-{length}/{name}": experiment
        for length, steps in ((10, 200_000), (30, 300_000), (100, 600_000))
        for name, experiment in {
            "lstm": t_maze(length, steps, "ppo", recurrent="lstm"),
            "dilated": t_maze(length, steps, "ppo", recurrent="dilated"),
            "feudal": t_maze(length, steps, "feudal", goals=length == 10),
        }.items()
    },
    "blind-cartpole/feed-forward": blind_cartpole(),
    "blind-cartpole/lstm": blind_cartpole(recurrent="lstm"),
    "cartpole/feudal": feudal_cartpole(),
    "cartpole/feudal-weight-0": feudal_cartpole(intrinsic_weight=0.0),
    "cartpole/feudal-weight-1": feudal_cartpole(intrinsic_weight=1.0),
    "cartpole/feudal-short-goals": feudal_cartpole(
        400_000, goal_steps=3, radius=3, horizon=20, random_goals=0.3, lam=0.8, intrinsic_weight=0.2
    ),
    "maze/ppo": Experiment("ppo", "jaxrl/Maze-v0", 400_000),
    "maze/ppo-curiosity": Experiment("ppo", "jaxrl/Maze-v0", 400_000, CURIOUS),
    "maze/dqn": Experiment("dqn", "jaxrl/Maze-v0", 250_000, MAZE_DQN),
    "maze/dqn-curiosity": Experiment("dqn", "jaxrl/Maze-v0", 250_000, MAZE_DQN | CURIOUS),
    "catch/ppo": Experiment("ppo", "jaxrl/Catch-v0", 60_000, {"decay_steps": 60_000}, uniform=True),
    "catch/dqn": Experiment("dqn", "jaxrl/Catch-v0", 40_000),
    "breakout/ppo": Experiment("ppo", "gymnax/Breakout-MinAtar", 50_000, MINATAR, episodes=100, uniform=True),
}

"""SBX's side: `learn` on Stable-Baselines3's vector environment, as its users call it."""

import dataclasses
from typing import Any

import jax
import sbx
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.race.worker import serve
from benchmarks.race.workloads import EPISODES, Workload


def build(workload: Workload) -> Any:
    settings = workload.settings
    env = make_vec_env(workload.env, settings["num_envs"])
    networks = {"net_arch": list(settings["hidden"]), "activation_fn": getattr(jax.nn, settings["activation"])}
    shared = {"learning_rate": settings["learning_rate"], "gamma": settings["gamma"], "policy_kwargs": networks}
    if workload.algorithm == "sac":
        return sbx.SAC(
            "MlpPolicy",
            env,
            batch_size=settings["batch_size"],
            buffer_size=settings["capacity"],
            learning_starts=settings["warmup"],
            gradient_steps=settings["updates"],
            seed=0,
            **shared,
        )
    return sbx.PPO(
        "MlpPolicy",
        env,
        n_steps=settings["horizon"],
        n_epochs=settings["epochs"],
        batch_size=settings["num_envs"] * settings["horizon"] // settings["minibatches"],
        max_grad_norm=settings["max_grad_norm"],
        ent_coef=settings["entropy"],
        seed=0,
        **shared,
    )


class Sbx:
    """A new SBX model compiles again, so each run puts one model back to its initial params and optimizer states."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.model = workload, build(workload)
        self.initial = [
            (owner, name, getattr(owner, name))
            for owner in (self.model, self.model.policy)
            for name in ("actor_state", "qf_state", "vf_state", "ent_coef_state")
            if hasattr(owner, name)
        ]

    def warm_up(self) -> None:
        for _ in range(2):  # The first run writes its learning rate into the initial state, which changes its type.
            self._learn(0, dataclasses.replace(self.workload, rollouts=3).steps)
        if self.workload.algorithm == "ppo":  # The value of one observation, first needed at a time limit.
            policy = self.model.policy
            obs, _ = policy.prepare_obs(self.model.observation_space.sample())
            policy.vf.apply(policy.vf_state.params, obs).flatten()

    def train(self, seed: int) -> None:
        self._learn(seed, self.workload.steps)

    def mean_return(self) -> float:
        return evaluate_policy(self.model, make_vec_env(self.workload.env, EPISODES, seed=1), EPISODES)[0]

    def _learn(self, seed: int, steps: int) -> None:
        for owner, name, state in self.initial:
            setattr(owner, name, state)
        if self.workload.algorithm == "sac":
            self.model.replay_buffer.reset()
        self.model.set_random_seed(seed)
        self.model.learn(steps)
        jax.block_until_ready(self.model.policy.actor_state)


if __name__ == "__main__":
    serve(Sbx, "sbx-rl", "stable-baselines3", "torch", "flax", "optax")

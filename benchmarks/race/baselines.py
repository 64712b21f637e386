"""What SBX and Stable-Baselines3 share: `learn` on the latter's vector environment, as their users call it."""

from typing import Any

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.race.worker import Runner
from benchmarks.race.workload import EPISODES, Workload


def build(library: Any, activation: Any, workload: Workload, seed: int) -> Any:
    settings = workload.keywords
    env = make_vec_env(workload.task, settings["num_envs"])
    shared = {"learning_rate": settings["learning_rate"], "gamma": settings["gamma"]}
    if workload.agent == "dqn":
        return library.DQN(
            "CnnPolicy",
            env,
            batch_size=settings["batch_size"],
            buffer_size=settings["capacity"],
            learning_starts=settings["warmup"],
            train_freq=1,
            target_update_interval=250 * settings["num_envs"],
            exploration_initial_eps=0.05,
            exploration_final_eps=0.05,
            seed=seed,
            **shared,
        )
    shared["policy_kwargs"] = {"net_arch": list(settings["hidden"]), "activation_fn": activation}
    if workload.agent == "sac":
        return library.SAC(
            "MlpPolicy",
            env,
            batch_size=settings["batch_size"],
            buffer_size=settings["capacity"],
            learning_starts=settings["warmup"],
            gradient_steps=settings["updates"],
            seed=seed,
            **shared,
        )
    return library.PPO(
        "MlpPolicy",
        env,
        n_steps=settings["horizon"],
        n_epochs=settings["epochs"],
        batch_size=settings["num_envs"] * settings["horizon"] // settings["minibatches"],
        max_grad_norm=settings["max_grad_norm"],
        ent_coef=settings["entropy"],
        seed=seed,
        **shared,
    )


class Baseline(Runner):
    model: Any

    def new_model(self, seed: int) -> Any:
        raise NotImplementedError

    def solve(self, seed: int, goal: float, every: int, most: int) -> int | None:
        self.model = self.new_model(seed)
        for steps in range(every, most + 1, every):
            self.model.learn(every, reset_num_timesteps=False)
            if self.mean_return() >= goal:
                return steps
        return None

    def mean_return(self) -> float:
        return float(evaluate_policy(self.model, make_vec_env(self.workload.task, EPISODES, seed=1), EPISODES)[0])

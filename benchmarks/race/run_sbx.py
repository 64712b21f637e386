"""SBX's side."""

from typing import Any

import jax
import sbx

from benchmarks.race.baselines import Baseline, build


class Sbx(Baseline):
    """A new SBX model compiles again, so each run puts one model back to its initial params and optimizer states."""

    packages = ("sbx-rl", "stable-baselines3", "torch", "flax", "optax", "jax", "jaxlib")

    def new_model(self, seed: int) -> Any:
        return build(sbx, getattr(jax.nn, self.workload.keywords.get("activation", "relu")), self.workload, seed)

    def warm_up(self) -> None:
        self.model = self.new_model(0)
        self.initial = [
            (owner, name, getattr(owner, name))
            for owner in (self.model, self.model.policy)
            for name in ("actor_state", "qf_state", "vf_state", "ent_coef_state")
            if hasattr(owner, name)
        ]
        for _ in range(2):  # The first run writes its learning rate into the initial state, which changes its type.
            self._learn(0, self.workload.with_rollouts(3).steps)
        if self.workload.agent == "dqn":  # The copy to the target, first needed after 250 updates.
            self.model.soft_update(self.model.tau, self.model.policy.qf_state)
        if self.workload.agent == "ppo":  # The value of one observation, first needed at a time limit.
            policy = self.model.policy
            obs, _ = policy.prepare_obs(self.model.observation_space.sample())
            policy.vf.apply(policy.vf_state.params, obs).flatten()

    def train(self, seed: int) -> None:
        self._learn(seed, self.workload.steps)

    def _learn(self, seed: int, steps: int) -> None:
        for owner, name, state in self.initial:
            setattr(owner, name, state)
        if self.workload.agent != "ppo":
            self.model.replay_buffer.reset()
        self.model.set_random_seed(seed)
        self.model.learn(steps)
        jax.block_until_ready([getattr(owner, name) for owner, name, _ in self.initial])

"""Sides that give their steady rate, which leaves out whatever a run does only once."""

import contextlib
import dataclasses
import resource
import statistics
import tempfile
import time
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl as rl
from benchmarks.race.worker import Runner
from benchmarks.race.workload import Workload

TURN_SECONDS = 0.5


class Steady(Runner):
    """`rl.train`, by its reports after the first, which holds the warm-up and the start of any worker."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.env = workload, workload.make()
        self.agent = workload.build(self.env)

    def train(self, seed: int) -> float:
        return self.rate(seed, self.workload.steps, **self.workload.options)

    def rate(self, seed: int, steps: int, reports: int = 2, **options: Any) -> float:
        options |= {"log_every": max(1, steps // reports), "progress": False}
        metrics = rl.train(self.agent, self.env, steps=steps, seed=seed, **options).metrics
        return statistics.harmonic_mean([row["steps_per_second"] for row in metrics[1:] or metrics])


class Saved(Steady):
    """Replay starts full and the run is saved, so that the peak memory includes a whole checkpoint."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.agent = dataclasses.replace(self.agent, learner=_Full(self.agent.learner))

    def train(self, seed: int) -> float:
        with tempfile.TemporaryDirectory() as out:
            return self.rate(seed, self.workload.steps, 10, out=out, eval_every=0, tensorboard=False)

    def figures(self) -> dict[str, float]:
        buffer, peak = self.agent.footprint()["replay"], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return {"buffer_mb": buffer / 1e6, "beyond_buffer_mb": (peak - buffer) / 1e6}


class _Full(rl.Learner):
    learner: rl.Learner

    def init(self, train_state: rl.TrainState, batch: rl.Transition) -> rl.TrainState:
        train_state = self.learner.init(train_state, batch)
        slot = train_state.slots["replay"]
        ring = dataclasses.replace(slot["ring"], size=jnp.int32(slot["ring"].capacity))
        return train_state.with_slot("replay", slot | {"ring": ring})

    def update(self, train_state: rl.TrainState, batch: rl.Transition, key: Any) -> tuple:
        return self.learner.update(train_state, batch, key)


class Gradient(Runner):
    """The jitted gradient of `dqn`'s loss alone. It counts for the steps that `rl.train` takes with each update."""

    def __init__(self, workload: Workload) -> None:
        losses, key, rng = [], jax.random.key(0), np.random.default_rng(0)

        def loss(n: rl.wiring.Networks) -> rl.Objective:
            losses.append(rl.QLearning(n.critic, n.target, gamma=n.settings.gamma, double=n.settings.double))
            return losses[-1]

        agent, size = workload.build(workload.make(), critic_loss=loss), workload.keywords["batch_size"]
        params = jax.tree.map(lambda x: jnp.asarray(rng.normal(0, 0.03, x.shape), x.dtype), agent.shapes[0].params)
        (obs, next_obs), no = rng.standard_normal((2, size, *agent.spaces.obs.shape), np.float32), np.zeros(size, bool)
        batch = jax.device_put(rl.Transition(obs, no.astype(np.int32), no.astype(np.float32), next_obs, no, no))
        gradient = jax.grad(lambda trained, params, batch: losses[0](params | trained, batch, key)[0])
        arguments = {"critic": params["critic"]}, params, batch
        with self.convolutions():
            compiled = rl.jit(gradient).lower(*arguments).compile()
        self.play, self.steps = lambda: jax.block_until_ready(compiled(*arguments)), agent.rollout_steps

    def warm_up(self) -> None:
        self.play()

    def train(self, seed: int) -> float:
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < TURN_SECONDS:
            self.play()
            steps += self.steps
        return steps / (time.perf_counter() - began)

    def convolutions(self) -> contextlib.AbstractContextManager:
        return contextlib.nullcontext()


class PlainGradient(Gradient):
    """With JAX's own convolutions in place of a `Network`'s."""

    def convolutions(self) -> contextlib.AbstractContextManager:
        return mock.patch("jaxrl.cpu.convolution._LAYERS", ())

"""jaxrl's side against the peers: the public `rl.train` or `rl.sweep`, with their metrics and their check for NaN."""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxrl as rl
from benchmarks.race.worker import Runner
from benchmarks.race.workload import EPISODES, Workload
from jaxrl.bench.device import matmul_rate
from jaxrl.bench.loops import rollout_flops


class Ours(Runner):
    flops: int

    def figures(self) -> dict[str, float]:
        """How long the matmuls of a `train` would take at the best rate that the device reaches just now."""
        return {"limit_seconds": self.flops / matmul_rate(0.1)}


class Train(Ours):
    def __init__(self, workload: Workload) -> None:
        self.workload, self.env = workload, self.make(workload)
        self.agent = workload.build(self.env)

    def make(self, workload: Workload) -> object:
        return workload.make()

    def train(self, seed: int) -> None:
        self.runs = [rl.train(self.agent, self.env, steps=self.workload.steps, seed=seed, progress=False)]
        jax.block_until_ready(self.runs[0].state)

    def solve(self, seed: int, goal: float, every: int, most: int) -> int | None:
        def solved(report: dict) -> bool:
            return report["eval_return"] >= goal

        options = {"log_every": every, "eval_every": every, "eval_episodes": EPISODES, "progress": False}
        run = rl.train(self.agent, self.env, steps=most, seed=seed, callback=solved, **options)
        return run.steps if run.evaluations[-1]["mean_return"] >= goal else None

    def mean_return(self) -> float:
        return np.mean([rl.evaluate(run.policy, self.task, episodes=EPISODES, seed=1).mean_return for run in self.runs])

    @functools.cached_property
    def task(self) -> object:
        return self.workload.make()

    @functools.cached_property
    def flops(self) -> int:
        return self.workload.seeds * self.workload.rollouts * rollout_flops(self.agent)


class Vector(Train):
    """In Gymnasium's native vector environment, which spends a step on each reset."""

    def make(self, workload: Workload) -> object:
        return rl.make(gymnasium.make_vec(workload.task, workload.keywords["num_envs"], "vector_entry_point"))

    def figures(self) -> dict[str, float]:
        return super().figures() | {"idle_steps": round(sum(row.get("episodes", 0) for row in self.runs[0].metrics))}


class Sweep(Train):
    def train(self, seed: int) -> None:
        seeds = range(seed * self.workload.seeds, (seed + 1) * self.workload.seeds)
        options = {"steps": self.workload.steps, "seeds": list(seeds), "eval_episodes": 1, "progress": False}
        runs = rl.sweep(self.factory, self.env, **options)
        self.runs = [runs[index] for index in range(len(seeds))]

    def factory(self) -> rl.Agent:
        return self.agent


class Svgd(Ours):
    """Updates of the sampler alone, on one batch, compiled as training compiles them. No peer has the objective."""

    def __init__(self, workload: Workload) -> None:
        self.workload, settings, key = workload, workload.keywords, jax.random.key(0)
        spaces, body = workload.make().spaces, rl.networks.MLP(tuple(settings["hidden"]))
        sampler = rl.Network("sampler", rl.networks.sampler(spaces, body))
        critic = rl.Network("critic", rl.networks.action_values(spaces, body))
        points, zeros = jax.random.normal(key, (settings["batch_size"], 2)), jnp.zeros(settings["batch_size"])
        batch = rl.Transition(points, points, zeros, points, zeros > 0, zeros > 0)
        learner = rl.Minimize(rl.SVGD(sampler, critic, particles=settings["particles"]), optax.adam(3e-4))
        params = sampler.init(key, points, points) | critic.init(key, points, points)

        def updates(state: rl.TrainState, batch: rl.Transition, seed: jax.Array) -> tuple:
            def update(state: rl.TrainState, key: jax.Array) -> tuple:
                state, aux = learner.update(state, batch, key)
                return state, aux.metrics

            return jax.lax.scan(update, state, jax.random.split(jax.random.key(seed), workload.rollouts))

        self.inputs = learner.init(rl.TrainState(params, {}), batch), batch
        self.updates = rl.jit(updates)
        self.flops = rl.bench.matmul_flops(updates, *self.inputs, 0)

    def train(self, seed: int) -> None:
        jax.block_until_ready(self.updates(*self.inputs, seed))

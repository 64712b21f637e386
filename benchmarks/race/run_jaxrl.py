"""jaxrl's side: the public `rl.train` or `rl.sweep`, with their metrics and their check for NaN."""

import functools
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxrl as rl
from benchmarks.race.worker import Runner, serve
from benchmarks.race.workloads import EPISODES, Workload
from jaxrl.bench.device import describe_system, matmul_rate
from jaxrl.bench.loops import rollout_flops
from jaxrl.cpu.platform import Program

AS_THE_PEERS = {  # Our defaults differ.
    "sac": {"layer_norm": False, "alpha": 1.0, "tau": 0.005, "n_step": 1},
    "dqn": {"hidden": (), "double": False, "dueling": False, "huber": 1, "tau": 1, "target_period": 250}
    | {"exploration": 0.05, "exploration_steps": 0},
}


class Ours(Runner):
    flops: int

    def describe(self) -> dict[str, str]:
        return describe_system()

    def limit_seconds(self) -> float:
        return self.flops / matmul_rate(0.1)


class Train(Ours):
    def __init__(self, workload: Workload) -> None:
        self.workload, settings, side = workload, workload.settings, sys.argv[4]
        task = f"jaxrl/{workload.env}" if workload.stepping == "compiled" or side == "twin" else workload.env
        self.env = self.task = rl.make(task, same_thread=side == "python")
        if workload.stepping == "vector":
            self.env = rl.make(gymnasium.make_vec(workload.env, settings["num_envs"], "vector_entry_point"))
        recipe = getattr(rl.agents, workload.algorithm)
        plain = AS_THE_PEERS.get(workload.algorithm, {})
        self.agent = recipe(self.env, normalize=False, precision=workload.precision, **settings, **plain)

    def train(self, seed: int) -> None:
        self.runs = [rl.train(self.agent, self.env, steps=self.workload.steps, seed=seed, progress=False)]
        jax.block_until_ready(self.runs[0].state)

    def solve(self, seed: int, goal: float, every: int, most: int) -> int | None:
        def solved(report: dict) -> bool:
            return report["eval_return"] >= goal

        options = {"log_every": every, "eval_every": every, "eval_episodes": EPISODES, "progress": False}
        run = rl.train(self.agent, self.env, steps=most, seed=seed, callback=solved, **options)
        return run.steps if run.evaluations[-1]["mean_return"] >= goal else None

    def idle_steps(self) -> int:
        resets = self.workload.stepping == "vector"
        return resets * round(sum(row.get("episodes", 0) for row in self.runs[0].metrics))

    def mean_return(self) -> float:
        return np.mean([rl.evaluate(run.policy, self.task, episodes=EPISODES, seed=1).mean_return for run in self.runs])

    @functools.cached_property
    def flops(self) -> int:
        return self.workload.seeds * self.workload.rollouts * rollout_flops(self.agent)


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
        self.workload, settings, key = workload, workload.settings, jax.random.key(0)
        spaces, body = rl.make(f"jaxrl/{workload.env}").spaces, rl.networks.MLP(settings["hidden"])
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

        self.inputs, self.updates = (learner.init(rl.TrainState(params, {}), batch), batch), Program(updates)
        self.flops = rl.bench.matmul_flops(updates, *self.inputs, 0)

    def train(self, seed: int) -> None:
        jax.block_until_ready(self.updates(*self.inputs, seed))


def runner_for(workload: Workload) -> Runner:
    return (Svgd if workload.algorithm == "svgd" else Sweep if workload.seeds > 1 else Train)(workload)


if __name__ == "__main__":
    serve(runner_for)

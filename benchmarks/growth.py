"""Shows that time per step and memory beyond the buffer do not grow with the capacity or the length of a run.

    python -m benchmarks.growth

Each case is SAC on the compiled Pendulum in a process of its own, with small networks so that any cost of the buffer
stands out. The buffer starts full, and the run is saved, so that its peak memory includes a whole checkpoint.
"""

import dataclasses
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import jax.numpy as jnp

import jaxrl as rl

CASES = [(100_000, 10_000), (1_000_000, 10_000), (1_000_000, 100_000)]
ROUNDS = 3
PADDING = 50
"""Observations are repeated this often, which makes the larger buffer over 1 GB."""
PENDULUM = rl.make("jaxrl/Pendulum-v1")


class Wide(rl.CompiledEnv):
    observation_space = gymnasium.spaces.Box(-8, 8, (3 * PADDING,))
    action_space, time_limit = PENDULUM.action_space, PENDULUM.time_limit

    def reset(self, key: Any) -> tuple:
        state, obs = PENDULUM.reset(key)
        return state, jnp.tile(obs, PADDING)

    def step(self, state: Any, action: Any, key: Any) -> tuple:
        state, obs, *rest = PENDULUM.step(state, action, key)
        return state, jnp.tile(obs, PADDING), *rest


class Full(rl.Learner):
    learner: rl.Learner

    def init(self, train_state: rl.TrainState, batch: rl.Transition) -> rl.TrainState:
        train_state = self.learner.init(train_state, batch)
        slot = train_state.slots["replay"]
        return train_state.with_slot(
            "replay", slot | {"ring": dataclasses.replace(slot["ring"], size=jnp.int32(slot["ring"].capacity))}
        )

    def update(self, train_state: rl.TrainState, batch: rl.Transition, key: Any) -> tuple:
        return self.learner.update(train_state, batch, key)


def measure(capacity: int, steps: int) -> dict[str, float]:
    env = Wide()
    plain = {"layer_norm": False, "n_step": 1, "updates": 1}
    agent = rl.agents.sac(env, **plain, hidden=(16,), batch_size=32, capacity=capacity, warmup=0)
    agent = dataclasses.replace(agent, learner=Full(agent.learner))
    with tempfile.TemporaryDirectory() as folder:
        run = rl.train(
            agent, env, steps=steps, out=folder, log_every=1000, eval_every=0, progress=False, tensorboard=False
        )
    buffer = agent.footprint()["replay"]
    return {
        "microseconds_per_step": 1e6 / statistics.median(row["steps_per_second"] for row in run.metrics[-8:]),
        "buffer_mb": buffer / 1e6,
        "beyond_buffer_mb": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - buffer) / 1e6,
    }


def main() -> None:
    results: dict[tuple[int, int], list[dict[str, float]]] = {case: [] for case in CASES}
    for _ in range(ROUNDS):
        for case in CASES:
            output = subprocess.check_output([sys.executable, "-m", "benchmarks.growth", *map(str, case)])
            results[case].append(json.loads(output))
    rows = [{"capacity": capacity, "steps": steps, "rounds": rounds} for (capacity, steps), rounds in results.items()]
    (Path(__file__).parent / "results" / "growth.json").write_text(json.dumps(rows, indent=1) + "\n")
    print(
        "| capacity | steps | µs per step, at the end | buffer, MB | peak memory beyond it, MB |\n|---|---|---|---|---|"
    )
    for (capacity, steps), rounds in results.items():
        time, buffer, beyond = (sorted(row[name] for row in rounds) for name in rounds[0])
        spread = f"{statistics.median(time):.0f} ({time[0]:.0f} to {time[-1]:.0f})"
        print(f"| {capacity:,} | {steps:,} | {spread} | {buffer[0]:,.0f} | {statistics.median(beyond):.0f} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(*map(int, sys.argv[1:]))))
    else:
        main()

"""Times a pixel agent's update in `rl.train` against its loss's gradient alone: `python -m benchmarks.pixels`."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

import jaxrl as rl
from benchmarks.pages import DOCS, rewrite, table
from benchmarks.system import system
from jaxrl.cpu import platform

RESULTS = Path(__file__).parent / "results" / "pixels.json"
CASES = [(10, 128, 40), (84, 32, 4)]  # The side of a frame, the batch size, and the calls in one timing.
ROUNDS = 11

Timer = Callable[[], float]


class Flicker(rl.CompiledEnv):
    """Frames that cost almost nothing to draw, so that a step's time is the agent's."""

    action_space = Discrete(6)
    time_limit = 100

    def __init__(self, side: int) -> None:
        self.observation_space = Box(0, 255, (side, side, 4), np.uint8)
        self.pattern = np.random.default_rng(0).integers(256, size=(side, side, 4), dtype=np.uint8)

    def reset(self, key: Array) -> tuple[Array, Array]:
        return jnp.uint8(0), jnp.asarray(self.pattern)

    def step(self, state: Array, action: Array, key: Array) -> tuple:
        state += action.astype(jnp.uint8) + 1
        return state, self.pattern + state, (state % 2).astype(jnp.float32), False


def gradient_timers(agent: rl.Agent, loss: rl.Objective, batch_size: int, calls: int) -> dict[str, Timer]:
    """Functions that time the jitted gradient, with JAX's own convolutions and with a `Network`'s."""
    key, rng = jax.random.key(0), np.random.default_rng(0)
    params = jax.tree.map(lambda x: jnp.asarray(rng.normal(0, 0.03, x.shape), x.dtype), agent.shapes[0].params)
    obs, next_obs = rng.standard_normal((2, batch_size, *agent.spaces.obs.shape), np.float32)
    no = np.zeros(batch_size, bool)
    batch = jax.device_put(rl.Transition(obs, no.astype(np.int32), no.astype(np.float32), next_obs, no, no))
    arguments = {"critic": params["critic"]}, params, batch

    def timer() -> Timer:
        gradient = platform.Program(jax.grad(lambda trained, params, batch: loss(params | trained, batch, key)[0]))
        compiled = gradient.lower(*arguments).compile()

        def seconds() -> float:
            start = time.perf_counter()
            for _ in range(calls):
                jax.block_until_ready(compiled(*arguments))
            return (time.perf_counter() - start) / calls

        return seconds

    with mock.patch("jaxrl.cpu.convolution._LAYERS", ()):
        plain = timer()
    return {"plain": plain, "arranged": timer()}


def measure(side: int, batch_size: int, calls: int) -> dict:
    """Median milliseconds. The gradients are timed between the chunks of one run."""
    env, losses = Flicker(side), []

    def loss(n: rl.wiring.Networks) -> rl.Objective:
        losses.append(rl.QLearning(n.critic, n.target, gamma=n.settings.gamma, double=n.settings.double))
        return losses[-1]

    agent = rl.agents.dqn(env, batch_size=batch_size, capacity=10_000, warmup=0, critic_loss=loss)
    timers = gradient_timers(agent, losses[0], batch_size, calls)
    rounds, resumed = [], time.perf_counter()

    def between_chunks(report: dict) -> None:
        nonlocal resumed
        update = (time.perf_counter() - resumed) / calls
        rounds.append({"update": update} | {name: seconds() for name, seconds in timers.items()})
        resumed = time.perf_counter()

    chunk = calls * agent.rollout_steps
    rl.train(agent, env, steps=(1 + ROUNDS) * chunk, log_every=chunk, callback=between_chunks, progress=False)
    first, *rest = rounds  # The first includes compiling.
    times = {name: round(1e3 * statistics.median(each[name] for each in rest), 2) for name in first}
    row = {"frames": f"{side}x{side}x4", "batch": batch_size, "jax": jax.__version__, "system": system()}
    return row | {"ms": times}


def cells(row: dict) -> list[str]:
    ms = row["ms"]
    ratio = ms["update"] / min(ms["plain"], ms["arranged"])
    times = [f"{ms[name]:.2f} ms" for name in ("plain", "arranged", "update")]
    return [row["frames"], str(row["batch"]), row["jax"], *times, f"{ratio:.2f}"]


def tables() -> dict[str, str]:
    heading = ["frames", "batch", "jax", "plain gradient", "our gradient", "update in `rl.train`", "ratio"]
    return {"speed": table(heading, map(cells, json.loads(RESULTS.read_text("utf-8"))))}


def main() -> None:
    """Replaces the rows of this version of JAX, in the results and in the manual."""
    earlier = json.loads(RESULTS.read_text("utf-8")) if RESULTS.exists() else []
    rows = [row for row in earlier if row["jax"] != jax.__version__] + [measure(*case) for case in CASES]
    rows.sort(key=lambda row: (row["frames"], row["jax"]))
    RESULTS.write_text(json.dumps(rows, indent=1) + "\n", "utf-8")
    rewrite(DOCS / "pixels.md", tables())
    print(*tables().values())


if __name__ == "__main__":
    main()

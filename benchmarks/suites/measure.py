"""The rate of acting at random, in the suite alone and through `rl.train`, and the result of a short training."""

import contextlib
import io
import json
import shlex
import statistics
import tempfile
import time
from typing import Any

import jax
import jax.numpy as jnp

import jaxrl as rl
from benchmarks.rows import Row
from benchmarks.suites.task import COPIES, Task
from jaxrl.cli.main import main
from jaxrl.runs.run import recorded_env

HORIZON, TURNS, TURN_SECONDS = 32, 5, 0.5


class Random(rl.Actor):
    """Uniform over the legal actions."""

    spaces: rl.Spaces

    def act(self, apply: Any, step: Any, obs: Any, carry: Any, key: Any, *, greedy: bool) -> Any:
        n, spaces = len(jax.tree.leaves(obs)[0]), self.spaces
        if spaces.action_size:
            return jax.random.uniform(key, (n, spaces.action_size), minval=-1, maxval=1), carry, {}
        if spaces.masked:
            return jax.random.categorical(key, jnp.where(obs["action_mask"], 0, -jnp.inf)), carry, {}
        return jax.random.randint(key, (n,), 0, spaces.choices[0]), carry, {}


class Idle(rl.Learner):
    """Learns nothing."""

    def update(self, train_state: Any, batch: Any, key: Any) -> Any:
        return train_state, rl.Aux()


def rates(task: Task) -> Row:
    """Medians over turns. The two sides take turns, so that a change in the machine's speed reaches both."""
    play = task.own()

    def own_rate() -> float:
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < TURN_SECONDS:
            steps += play()
        return steps / (time.perf_counter() - began)

    play(), play()  # The second may compile again, for the types that the first gave the state.
    env, own, ours, reports = rl.make(task.id, **task.keywords), [], [], []
    block = COPIES * HORIZON * max(1, round(own_rate() * TURN_SECONDS / (COPIES * HORIZON)))
    began = 0.0

    def take_turn(report: dict[str, float]) -> bool:
        nonlocal began
        if reports:  # The first block includes compilation.
            ours.append((report["step"] - reports[-1]["step"]) / (time.perf_counter() - began))
            own.append(own_rate())
        reports.append(report)
        began = time.perf_counter()
        return len(ours) == TURNS

    sizes = {"num_envs": COPIES, "horizon": HORIZON}
    agent = rl.Agent(spaces=env.spaces, networks=[], actor=Random(env.spaces), learner=Idle(), **sizes)
    rl.train(agent, env, steps=block * (TURNS + 1), log_every=block, callback=take_turn, progress=False)
    episodes = sum(report.get("episodes", 0) for report in reports)
    total = sum(report.get("episodes", 0) * report.get("return", 0) for report in reports)
    measured = {"own": statistics.median(own), "ours": statistics.median(ours)}
    return measured | {"episodes": episodes, "random_return": total / episodes if episodes else None}


def learning(task: Task) -> Row:
    """Runs the task's command, whose seed is 0, and scores the result over its episodes.

    On the host, measuring the rates ends too few episodes to score a random policy, so that is done here.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
        quiet = ["--out", folder, "--eval-every", "0", "--no-progress"]
        scoring = ["--episodes", str(task.episodes), "--json"]
        if main([*shlex.split(task.command)[1:], *quiet]) or main(["eval", folder, *scoring]):
            raise SystemExit(f"{task.command} failed.")
        env = recorded_env(folder)
    row = {"command": task.command, "mean_return": json.loads(printed.getvalue().splitlines()[-1])["mean_return"]}
    if isinstance(env, rl.CompiledEnv):
        return row
    agent = rl.Agent(spaces=env.spaces, networks=[], actor=Random(env.spaces), learner=Idle(), num_envs=1, horizon=1)
    random = rl.train(agent, env, steps=1, progress=False).policy
    return row | {"random_return": rl.evaluate(random, env, episodes=task.episodes, sample=True).mean_return}

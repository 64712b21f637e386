"""Runs jaxrl and a peer in turn, each at its defaults, on tasks that no sweep has seen."""

import json
import os
import subprocess
import sys

from benchmarks import rows
from benchmarks.race import peers
from benchmarks.system import system

_MUJOCO = ["InvertedDoublePendulum-v5", "Pusher-v5", "Walker2d-v5"]
FRESH = ["Ant-v5", "Humanoid-v5", "BipedalWalker-v3"]
"""First run after the defaults of `sac` were final. Its other tasks had already judged an earlier choice."""
TASKS = {"ppo": [*_MUJOCO, "LunarLander-v3"], "sac": [*_MUJOCO, "LunarLanderContinuous-v3", *FRESH]}
STEPS = {"ppo": 102_400, "sac": 15_000}  # Whole rollouts for every library.
PEERS = {"ppo": "sb3", "sac": "sbx"}
SEEDS = (0, 1)


def compare(agent: str) -> None:
    pythons = {"jaxrl": sys.executable, PEERS[agent]: peers.python_of(PEERS[agent])}
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    for seed in SEEDS:
        for task in TASKS[agent]:
            for library, python in pythons.items():
                key = {"library": library, "agent": agent, "task": task, "steps": STEPS[agent], "seed": seed}
                if not rows.read("held_out", **key):
                    command = [python, "-m", "benchmarks.defaults.trial", *map(str, key.values())]
                    done = subprocess.run(command, cwd=peers.ROOT, env=environment, check=True, stdout=subprocess.PIPE)
                    result = json.loads(done.stdout.splitlines()[-1])
                    print(key, result["mean_return"], f"after {result['seconds']} s", file=sys.stderr)
                    rows.add("held_out", key | result | {"system": system()})

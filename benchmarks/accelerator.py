"""Checks and times jaxrl on a GPU or TPU: `python -m benchmarks.accelerator`. It rewrites docs/accelerators.md's table.

Each main agent trains with its sizes for an accelerator and must reach its task's mark. Then `sac` must resume exactly
in a Gymnasium environment. On a CPU it does the same, and leaves the docs alone.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import jaxrl as rl
from benchmarks import pages
from jaxrl.bench.device import describe_system

RESULTS = Path(__file__).parent / "results" / "accelerator.json"
CASES = [  # The agent, its task, the steps, and the return to reach.
    ("ppo", "jaxrl/CartPole-v1", 4_000_000, 475),
    ("dqn", "jaxrl/CartPole-v1", 2_000_000, 200),
    ("pqn", "jaxrl/CartPole-v1", 8_000_000, 200),
    ("categorical_sac", "jaxrl/Pendulum-v1", 400_000, -250),
    ("sac", "jaxrl/Pendulum-v1", 400_000, -250),
    ("td3", "jaxrl/Pendulum-v1", 400_000, -250),
]


def trained(name: str, task: str, steps: int, mark: float) -> dict:
    """The rate is the median over reports after the first, which includes compiling."""
    env, began, reports = rl.make(task), time.perf_counter(), []
    agent = rl.agents.RECIPES[name](env, **rl.agents.preset(name, "accelerator"))
    run = rl.train(
        agent, env, steps=steps, log_every=steps // 10, callback=lambda _: reports.append(time.perf_counter() - began)
    )
    rate = float(np.median([row["steps_per_second"] for row in run.metrics[1:]]))
    score = rl.evaluate(run.policy, env, episodes=100).mean_return
    row = {"agent": name, "task": task, "steps": steps, "first_report": reports[0], "rate": rate, "return": score}
    return row | {"passed": bool(score >= mark)}


def resumes_exactly() -> bool:
    env = rl.make("Pendulum-v1")
    agent, options = rl.agents.sac(env, warmup=50, capacity=1000), {"eval_every": 0, "progress": False}
    with tempfile.TemporaryDirectory() as out:
        *_, resumed = (rl.train(agent, env, steps=steps, out=out, **options) for steps in (100, 200))
    whole = rl.train(agent, env, steps=200, **options)
    return jax.tree.all(jax.tree.map(np.array_equal, resumed.state.params, whole.state.params))


def described(system: dict, rows: list[dict]) -> str:
    figures = ("{steps:,}", "{first_report:.1f}", "{rate:,.0f}", "{return:,.0f}")
    cells = [[f"`{row['agent']}`", row["task"], *(text.format(**row) for text in figures)] for row in rows]
    table = pages.table(["agent", "task", "steps", "first tenth, s", "steps/s after it", "return"], cells)
    return f"On {system['device']}, with jax {system['jax']}:\n\n{table}"


def tables() -> dict[str, str]:
    saved = json.loads(RESULTS.read_text()) if RESULTS.exists() else None
    return {"measured": described(saved["system"], saved["rows"])} if saved else {}


def main() -> None:
    system, rows, exact = describe_system(), [trained(*case) for case in CASES], resumes_exactly()
    print(text := described(system, rows))
    if system["platform"] != "cpu":
        RESULTS.write_text(json.dumps({"system": system, "rows": rows, "resumes_exactly": exact}, indent=1) + "\n")
        pages.rewrite(pages.DOCS / "accelerators.md", {"measured": text})
    failed = [row["agent"] for row in rows if not row["passed"]] + ["resuming"] * (not exact)
    sys.exit(f"These checks failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()

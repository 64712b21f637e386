"""Times the calls that users make, on small and large inputs: `python -m benchmarks.interfaces interfaces`.

It takes under two minutes. `jaxrl bench` times the objectives.
"""

import dataclasses
import functools
import importlib.metadata
import itertools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np

import jaxrl as rl
from benchmarks import pages
from benchmarks.case import Case
from benchmarks.study import Job, Results, Study
from jaxrl.bench.timing import without_compilation_cache

_SECONDS, _FEWEST = 0.3, 3
_IMPORTS = "import haiku, jax, jaxrl; jaxrl.Network"


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Call(Case):
    """A call of the library. Its label gives the call and the input, with a semicolon between them.

    Attributes:
        kind: The function of this module that measures it.
        given: That function's keywords.
    """

    kind: str = ""
    given: dict[str, Any] = dataclasses.field(default_factory=dict)

    def repeats(self) -> Sequence[str]:
        return [importlib.metadata.version("jax")]

    def scaled(self, scale: float) -> Self:
        return self.replace(steps=self.steps and max(1, round(self.steps * scale)))


def script(case: Call, setup: str, code: str | None = None) -> dict[str, float]:
    """In a new process. Without `code`, it runs the README's objective."""
    code = code or re.findall(r"(?s)```python\n(.*?)```", (pages.DOCS.parent / "README.md").read_text("utf-8"))[0]
    clock = f"import time\n{setup}\nbegan = time.perf_counter()\n{code}\nprint(time.perf_counter() - began)"
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    printed = subprocess.check_output([sys.executable, "-c", clock], cwd=pages.DOCS.parent, env=environment)
    return {"first": float(printed.split()[-1])}


def train(case: Call, rows: int = 0) -> dict[str, float]:
    """With `rows`, it learns from that many recorded steps."""
    env, options = case.make(), {"steps": case.steps, "eval_every": 0, "progress": False}
    if rows:
        options["data"] = rl.rollout(lambda obs: np.sin(9 * obs[2:]), env, episodes=rows // env.spaces.time_limit)
    return _timed(functools.partial(rl.train, case.build(env), env, **options))


def act(case: Call, batch: tuple[int, ...] = (), sample: bool = False) -> dict[str, float]:
    policy, key = rl.load(_folder().name).policy, jax.random.key(0) if sample else None
    return _timed(functools.partial(policy, np.ones((*batch, 3), np.float32), key))


def evaluate(case: Call, episodes: int) -> dict[str, float]:
    return _timed(functools.partial(rl.evaluate, rl.load(_folder().name).policy, case.make(), episodes=episodes))


def load(case: Call, part: str) -> dict[str, float]:
    folder = _folder().name
    return _timed(lambda: getattr(rl.load(folder), part))


@functools.cache
def _folder() -> tempfile.TemporaryDirectory:
    """A short run of `sac` at its defaults."""
    folder, env = tempfile.TemporaryDirectory(), rl.make(PENDULUM)
    rl.train(rl.agents.sac(env), env, steps=1, out=folder.name, eval_every=0, progress=False)
    return folder


def _timed(call: Callable[[], Any]) -> dict[str, float]:
    marks = [time.perf_counter()]
    while len(marks) < 2 + _FEWEST or marks[-1] - marks[1] < _SECONDS:
        call()
        marks.append(time.perf_counter())
    first, *later = (after - before for before, after in itertools.pairwise(marks))
    return {"first": first, "later": statistics.median(later)}


def measure(jobs: list[Job]) -> Iterator[tuple[Job, dict[str, float]]]:
    with without_compilation_cache():
        for job in jobs:
            yield job, globals()[job.case.kind](job.case, **job.case.given)


def table(results: Results) -> str:
    def shown(seconds: float | None) -> str:
        if seconds is None:
            return ""
        unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
        return f"{seconds * scale:.{int(seconds * scale < 10)}f} {unit}"

    rows = (
        [*case.label.split("; "), str(x.repeat), shown(x.figures["first"]), shown(x.figures.get("later"))]
        for case, own in results.items()
        for x in own
    )
    return pages.table(["call", "input", "jax", "first call", "later calls"], rows)


def _of_sac(label: str, kind: str, task: str | None = None, **given: Any) -> Call:
    return Call(label, "sac", task or PENDULUM, kind=kind, given=given)


def _training(what: str, agent: str, task: str, steps: int, rows: int = 0, **keywords: Any) -> Call:
    label = f"`train`; `{agent}` {what}, {steps:,} {'updates' if rows else 'steps'}"
    return Call(label, agent, task, steps, keywords, kind="train", given={"rows": rows})


PENDULUM, CARTPOLE = "jaxrl/Pendulum-v1", "jaxrl/CartPole-v1"
CALLS = [
    Call("`import jaxrl`; alone", "", "", kind="script", given={"setup": "", "code": "import jaxrl"}),
    Call("`import jaxrl`; with every name, and so JAX", "", "", kind="script", given={"setup": "", "code": _IMPORTS}),
    Call("The README's objective; after the imports", "", "", kind="script", given={"setup": _IMPORTS}),
    _training("at its defaults", "sac", PENDULUM, 1000, warmup=0),
    _training("with `normalize=False`", "sac", PENDULUM, 1000, warmup=0, normalize=False),
    _training("at its defaults", "ppo", CARTPOLE, 131_072),
    _training("with `normalize=False`", "ppo", CARTPOLE, 131_072, normalize=False),
    _training("with an LSTM", "ppo", CARTPOLE, 8192, recurrent="lstm"),
    _training("with hindsight", "dqn", "jaxrl/BitFlip-v0", 1000, warmup=100, hindsight=4),
    _training("on 10,000 steps", "iql", PENDULUM, 200, rows=10_000),
    _of_sac("`load`; the policy", "load", part="policy"),
    _of_sac("`load`; with the optimizers and replay", "load", part="state"),
    _of_sac("`policy(obs)`; one observation", "act"),
    _of_sac("`policy(obs, key)`; one observation", "act", sample=True),
    _of_sac("`policy(obs)`; 4,096 observations", "act", batch=[4096]),
    _of_sac("`evaluate`; 1 compiled episode", "evaluate", episodes=1),
    _of_sac("`evaluate`; 1,000 compiled episodes", "evaluate", episodes=1000),
    _of_sac("`evaluate`; 1 Gymnasium episode", "evaluate", "Pendulum-v1", episodes=1),
    _of_sac("`evaluate`; 100 Gymnasium episodes", "evaluate", "Pendulum-v1", episodes=100),
]
STUDIES = {"interfaces": Study(CALLS, table)}

if __name__ == "__main__":
    from benchmarks import command  # It imports the manual, which imports this module.

    command.run(command.new_parser("interfaces", __doc__, STUDIES).parse_args(), STUDIES, measure)

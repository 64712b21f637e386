"""Writes every table of the manual and the README from the result files: `python -m benchmarks.manual`.

It trains nothing. A test fails if a page differs from what this would write.
"""

import statistics

from benchmarks import accelerator, interfaces, pages
from benchmarks.h100 import studies as h100
from benchmarks.race import studies as races
from benchmarks.race.tables import NAMES, ratios
from benchmarks.returns import studies as returns
from benchmarks.returns.studies import minutes
from benchmarks.study import Results, stale

STUDIES = returns.STUDIES | races.STUDIES | h100.STUDIES | interfaces.STUDIES
HEADLINES = [
    ("PPO, compiled environment", "speed", "ppo-compiled", "rejax"),
    ("PPO, Gymnasium", "speed", "ppo-gymnasium", "sbx"),
    ("PPO, Gymnasium, continuous actions", "speed", "ppo-rltools", "rltools"),
    ("SAC, 64x64 networks", "speed", "sac-rltools", "rltools"),
    ("SAC, 256x256 networks", "speed", "sac-compiled", "rejax"),
    ("DQN on 84x84 frames", "speed", "dqn-pixels", "sb3"),
    ("PPO, 1,024 environments", "gpu", "ppo-1024-envs", "rejax"),
    ("PPO, 16 seeds at once", "gpu", "ppo-16-seeds", "rejax"),
    ("SAC, 256x256 networks", "gpu", "sac-compiled", "rejax"),
    ("SAC, 256 environments", "gpu", "sac-256-envs", "rejax"),
]


def sections() -> dict[str, str]:
    """The text of each marked section, on whichever page it is."""
    results = {name: study.results(name) for name, study in STUDIES.items()}
    reports = {name: study.report(results[name]) for name, study in STUDIES.items()}
    briefs = {"speed-in-brief": _headlines(results), "returns-in-brief": minutes.brief(results["minutes"])}
    return reports | briefs | accelerator.tables()


def rewrite() -> None:
    made = sections()
    for page in [pages.DOCS.parent / "README.md", *pages.DOCS.glob("*.md")]:
        pages.rewrite(page, made)


def _headlines(results: dict[str, Results]) -> str:
    """Each ratio is against the peer at its best: the lowest over the versions of jax, with our flags and without."""
    rows, shown = [], {}
    for name, study, label, peer in HEADLINES:
        shown |= (raced := {case: own for case, own in results[study].items() if case.label == f"`{label}`"})
        (own,) = raced.values()
        sides = [(record, side) for record in own for side in (peer, f"{peer}+flags") if side in record.figures]
        lowest = min(statistics.median(ratios(*side)) for side in sides)
        rows.append([name, "H100" if study == "gpu" else "2 CPU cores", NAMES[peer], f"{lowest:.2f}x"])
    return "\n\n".join([pages.table(["work", "on", "against", "jaxrl's speed"], rows), *stale(shown)])


if __name__ == "__main__":
    rewrite()

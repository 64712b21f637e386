"""Writes every table of the manual and the README from the result files: `python -m benchmarks.manual`.

It trains nothing. A test fails if a page differs from what this would write.
"""

import statistics

from benchmarks import accelerator, interfaces, pages
from benchmarks.h100 import studies as h100
from benchmarks.race import studies as races
from benchmarks.race.tables import NAMES, ratios
from benchmarks.returns import studies as returns
from benchmarks.returns.tables import command, grid, mean
from benchmarks.study import Results, by_case, stale

STUDIES = returns.STUDIES | races.STUDIES | h100.STUDIES | interfaces.STUDIES
HEADLINES = {
    "ppo-compiled": ("PPO, compiled environment", "rejax"),
    "ppo-16-seeds": ("PPO, 16 seeds at once", "rejax"),
    "sac-compiled-100k": ("SAC, compiled environment, replay of 100,000", "rejax"),
    "sac-compiled": ("SAC, compiled environment, replay of 1,256", "rejax"),
    "sac-bfloat16": ("The same in bfloat16, against float32", "rejax"),
    "ppo-gymnasium": ("PPO, Gymnasium", "sbx"),
    "sac-gymnasium": ("SAC, Gymnasium", "sbx"),
    "sac-rltools": ("SAC with small networks, Gymnasium", "rltools"),
    "ppo-rltools": ("PPO with continuous actions, Gymnasium", "rltools"),
    "dqn-pixels": ("DQN on 84x84 frames", "sb3"),
}
PUBLISHED = {
    "agent": lambda arm, runs: arm.label,
    "task": lambda arm, runs: arm.task,
    "seeds": lambda arm, runs: str(len(runs)),
    "jaxrl": lambda arm, runs: f"{mean(runs):,.0f}",
    "CleanRL": lambda arm, runs: arm.shown["CleanRL"].partition(" ± ")[0],
    "RL Baselines3 Zoo": lambda arm, runs: arm.shown["Zoo"],
}


def sections() -> dict[str, str]:
    """The text of each marked section, on whichever page it is."""
    results = {name: study.results(name) for name, study in STUDIES.items()}
    raced = {case: own for label in HEADLINES for case, own in results["speed"].items() if case.label == f"`{label}`"}
    headlines = {
        "minutes": (results["minutes"], lambda x: pages.table(*grid(x, "", lambda arm, runs: f"{mean(runs):,.0f}"))),
        "speed": (raced, _speeds),
        "published": (results["published"], by_case(PUBLISHED)),
    }
    commands = "\n".join(f"{command(arm)} --seed $seed" for name in ("published", "short") for arm in results[name])
    return (
        {name: study.report(results[name]) for name, study in STUDIES.items()}
        | {f"{name}-in-brief": "\n\n".join([table(own), *stale(own)]) for name, (own, table) in headlines.items()}
        | {"commands": f"```sh\n{commands}\n```"}
        | accelerator.tables()
    )


def rewrite() -> None:
    made = sections()
    for page in [pages.DOCS.parent / "README.md", *pages.DOCS.glob("*.md")]:
        pages.rewrite(page, made)


def _speeds(results: Results) -> str:
    versions, rows = sorted({record.repeat for own in results.values() for record in own}), []
    for workload, own in results.items():
        name, peer = HEADLINES[workload.label.strip("`")]
        medians = {record.repeat: f"{statistics.median(ratios(record, peer)):.2f}x" for record in own}
        rows.append([name, NAMES[peer], *(medians.get(version, "") for version in versions)])
    return pages.table(["", "the other library", *(f"jax {version}" for version in versions)], rows)


if __name__ == "__main__":
    rewrite()

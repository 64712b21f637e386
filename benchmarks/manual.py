"""Writes every table of the manual and the README from the result files: `python -m benchmarks.manual`.

It trains nothing. A test fails if a page differs from what this would write.
"""

import statistics
from pathlib import Path

from benchmarks import accelerator, episode_length, learning, overlap, pages, pixels
from benchmarks.abilities import __main__ as abilities
from benchmarks.defaults import report as defaults
from benchmarks.episodes import __main__ as episodes
from benchmarks.evidence import report as evidence
from benchmarks.locomotion import report as locomotion
from benchmarks.locomotion.cases import PUBLISHED, results
from benchmarks.race import __main__ as race
from benchmarks.race.report import NAMES, ratios
from benchmarks.race.report import tables as race_tables
from benchmarks.suites import __main__ as suites

HEADLINES = {
    "PPO, compiled environment": ("ppo-compiled", "rejax"),
    "PPO, 16 seeds at once": ("ppo-16-seeds", "rejax"),
    "SAC, compiled environment, replay of 100,000": ("sac-compiled-100k", "rejax"),
    "SAC, compiled environment, replay of 1,256": ("sac-compiled", "rejax"),
    "PPO, Gymnasium": ("ppo-gymnasium", "sbx"),
    "SAC, Gymnasium": ("sac-gymnasium", "sbx"),
    "SAC with small networks, Gymnasium": ("sac-rltools", "rltools"),
    "DQN on 84x84 frames": ("dqn-pixels", "sb3"),
}


def sections() -> dict[Path, dict[str, str]]:
    """For each page, the text of each of its marked sections."""
    raced, episodic = race.results_in(race.PUBLISHED), {name: episodes.table(name) for name in episodes.STUDIES}
    docs = dict.fromkeys(("goals", "memory", "offline"), episodic) | {
        "abilities": abilities.tables() | episode_length.tables(),
        "accelerators": accelerator.tables(),
        "evidence": evidence.tables(),
        "mujoco": locomotion.tables() | defaults.tables(),
        "pixels": pixels.tables(),
        "results": learning.tables(),
        "speed": race_tables(raced) | overlap.tables(),
        "suites": suites.tables(),
    }
    readme = {"minutes": evidence.headline("minutes"), "speed": _speeds(raced), "returns": _returns()}
    return {pages.DOCS / f"{name}.md": x for name, x in docs.items()} | {pages.DOCS.parent / "README.md": readme}


def _speeds(raced: dict[str, dict]) -> str:
    def cell(parts: dict, case: str, peer: str) -> str:
        return f"{statistics.median(ratios(parts['speed'][case], peer)):.2f}x" if case in parts["speed"] else ""

    cells = [[name, NAMES[x[1]], *(cell(parts, *x) for parts in raced.values())] for name, x in HEADLINES.items()]
    return pages.table(["", "the other library", *(f"jax {version}" for version in raced)], cells)


def _returns() -> str:
    cells = []
    for name, case in PUBLISHED.items():
        returns = [row["mean_return"] for row in results(name)]
        theirs = [figure.split(" ± ")[0] for figure in case.published]
        cells.append([f"`{case.agent}`", case.env, str(len(returns)), f"{statistics.mean(returns):,.0f}", *theirs])
    return pages.table(["agent", "task", "seeds", "jaxrl", "CleanRL", "RL Baselines3 Zoo"], cells)


if __name__ == "__main__":
    for page, own in sections().items():
        pages.rewrite(page, own)

"""Times `ppo_kl` beside `ppo`, both at their defaults, for episodes of several lengths.

    python -m benchmarks.episode_length

The two take turns. It rewrites a table in docs/abilities.md.
"""

import statistics

import jaxrl as rl
from benchmarks import pages, rows
from benchmarks.system import system

LENGTHS, ROUNDS, STEPS = (1, 20, 200), 5, 20_480


def measure(length: int) -> rows.Row:
    """Each round's rate is that of the second half of a run, which compiles nothing."""
    env = rl.make("jaxrl/Pendulum-v1", max_episode_steps=length)
    agents = {name: rl.agents.RECIPES[name](env) for name in ("ppo", "ppo_kl")}
    rates: dict[str, list[int]] = {name: [] for name in agents}
    for _ in range(ROUNDS):
        for name, agent in agents.items():
            run = rl.train(agent, env, steps=2 * STEPS, log_every=STEPS, progress=False)
            rates[name].append(round(run.metrics[-1]["steps_per_second"]))
    return {"length": length, **rates, "system": system()}


def tables() -> dict[str, str]:
    def cells(row: rows.Row) -> list[str]:
        ratios = [ours / theirs for ours, theirs in zip(row["ppo_kl"], row["ppo"], strict=True)]
        spread = pages.spread(ratios, 2, "x")
        return [str(row["length"]), *(f"{statistics.median(row[x]):,.0f}" for x in ("ppo", "ppo_kl")), spread]

    heading = ["steps in an episode", "`ppo`, steps/s", "`ppo_kl`, steps/s", "ratio"]
    return {"episode-length": pages.table(heading, map(cells, rows.read("episode_length")))}


if __name__ == "__main__":
    for length in LENGTHS:
        if not rows.read("episode_length", length=length):
            rows.add("episode_length", measure(length))
    pages.rewrite(pages.DOCS / "abilities.md", tables())

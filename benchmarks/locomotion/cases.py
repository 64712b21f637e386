"""The runs on MuJoCo. Each is a `jaxrl train` command, so the task's preset applies beneath its flags."""

import dataclasses
import json
from typing import Any

import jaxrl as rl
from benchmarks import rows
from jaxrl.cli.flags import as_text, flag
from jaxrl.settings.rules import unrecorded_values


@dataclasses.dataclass(frozen=True)
class Case:
    """`at_least` and `aim` are for the mean over the seeds, where there is a published figure to set them by."""

    agent: str
    env: str
    steps: int
    seeds: int = 3
    at_least: int | None = None
    aim: int | None = None
    published: tuple[str, str] = ("", "")
    """CleanRL's figure and the Zoo's."""
    flags: dict[str, Any] = dataclasses.field(default_factory=dict)
    note: str = ""
    """What tells it from another case of its agent and task."""

    def command(self, seed: object) -> list[str]:
        """The arguments of `jaxrl`."""
        flags = [word for name, value in self.flags.items() for word in (flag(name), as_text(value))]
        return ["train", self.agent, self.env, "--steps", str(self.steps), "--seed", str(seed), *flags]

    def differences(self, row: rows.Row) -> dict[str, Any]:
        """The keywords of a recorded run that the command would not give it today."""
        settings = rl.agents.RECIPES[self.agent].settings(**rl.agents.preset(self.agent, self.env) | self.flags)
        today = json.loads(json.dumps(vars(settings)))
        then = unrecorded_values(settings.rules()) | row["keywords"]
        return {name: value for name, value in then.items() if today.get(name, value) != value}


_MATCHED = {"hidden": (128, 128), "batch_size": 128, "warmup": 5000}
_PAPER = {"learning_rate": 3e-4, "updates": 1, "tau": 0.005, "n_step": 1, "layer_norm": False, "alpha": 1.0}
_SMALL = {"hidden": (64, 64), "learning_rate": 1e-3, "batch_size": 64, "particles": 8, "samples": 8}

PUBLISHED = {
    "ppo-hopper": Case("ppo", "Hopper-v5", 10**6, 8, 2100, 3000, ("2,383 ± 272", "2,410")),
    "ppo-cheetah": Case("ppo", "HalfCheetah-v5", 10**6, 3, 3000, 5800, ("1,443 ± 46", "5,819")),
    "trpo-hopper": Case("trpo", "Hopper-v5", 10**6, 3, 2100, 3000, ("", "3,618")),
    "sac-cheetah": Case("sac", "HalfCheetah-v5", 10**6, 1, 8200, 11_000, ("9,635 ± 1,424", "9,535")),
}
SHORT = {
    "sac-hopper": Case("sac", "Hopper-v5", 100_000, flags=_MATCHED | _PAPER),
    "sac-hopper-faster": Case(
        "sac", "Hopper-v5", 100_000, flags=_MATCHED | _PAPER | {"learning_rate": 1e-3}, note=" at a rate of 0.001"
    ),
    "crossq-hopper": Case("crossq", "Hopper-v5", 100_000, flags=_MATCHED),
    "sql-reacher": Case("sql", "Reacher-v5", 15_000, flags=_SMALL | {"reward_scale": 30.0}),
}
CASES = PUBLISHED | SHORT


def results(name: str) -> list[rows.Row]:
    """The runs that today's command reproduces, by seed."""
    current = [row for row in rows.read("mujoco", case=name) if not CASES[name].differences(row)]
    return sorted(current, key=lambda row: row["seed"])

"""Population-based training (Jaderberg et al. 2017), with Ray Tune's rule for who copies whom."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrl.files as files
from jaxrl.analysis.populations import LINEAGE
from jaxrl.core import Agent, TrainState, Transition, Tree
from jaxrl.envs.env import CompiledEnv, Env
from jaxrl.errors import UsageError
from jaxrl.learners.lagrangian import require_no_limit
from jaxrl.runs import logs
from jaxrl.runs.checkpoint import Checkpoint
from jaxrl.runs.record import Record, is_scored
from jaxrl.sweeps.family import FamilyRunner
from jaxrl.sweeps.grids import MOST_OPEN, can_trace
from jaxrl.training.options import SweepOptions
from jaxrl.training.probing import greedy_actions, inputs_read

REDRAW, FACTORS = 0.25, (0.8, 1.2)

Grid = Mapping[str, Sequence[float]]


def require_fit(factory: Callable[..., Agent], env: Env, grid: Grid, runs: int, o: SweepOptions) -> None:
    """Refuses a sweep whose runs cannot advance together, or whose values cannot change as they train."""
    if not isinstance(env, CompiledEnv):
        raise UsageError(f"evolve needs a compiled environment, where runs advance together; {env.name} is not one.")
    if not grid or not 2 <= runs <= MOST_OPEN:
        raise UsageError(f"evolve needs a grid to vary, and from 2 to {MOST_OPEN} runs; this sweep has {runs}.")
    if o.wave or o.eval_every == 0:
        raise UsageError(
            "evolve trains all the runs at once and ranks them by evaluations. Leave out wave and eval_every=0."
        )
    point = {name: values[0] for name, values in grid.items()}
    require_no_limit(factory(**point).learner, "evolve")
    for name, values in grid.items():
        if not (all(isinstance(x, float) for x in values) and can_trace(factory, point, name)):
            raise UsageError(
                "evolve can vary only floats, and only those on which no array shape or Python branch depends. That "
                f"rules out one that adds a part to the agent unless it is 0. Take {name} out of the grid."
            )
    _require_training_values(factory, point)


def _require_training_values(factory: Callable[..., Agent], point: dict[str, float]) -> None:
    """A value must steer training, and leave the greedy policy to the weights, which are all that a run keeps."""

    def acted(values: dict[str, Any], now: TrainState, steps: Transition) -> Tree:
        return greedy_actions(factory(**values), now.params, now.state, steps.obs, steps.reward)

    def trained(values: dict[str, Any], now: TrainState, steps: Transition) -> Tree:
        agent, key = factory(**values), jax.random.key(0)
        if agent.offline:
            return agent.update(now, steps, key)[0]
        carry = agent.initial_carry(agent.rows)
        return agent.update(now, steps, key)[0], agent.act(
            now.params, now.state, now.step, jax.tree.map(lambda x: x[0], steps.obs), carry, key
        )

    shapes = factory(**point).shapes
    for name in sorted(inputs_read(acted, point, *shapes)):
        raise UsageError(
            f"evolve cannot vary {name}, since the greedy policy reads it. A run's weights would be saved without the "
            f"value that they were scored with. Take {name} out of the grid."
        )
    for name in sorted(point.keys() - inputs_read(trained, point, *shapes)):
        raise UsageError(
            f"evolve cannot vary {name}, since it has no effect once training has begun. It may only set a first "
            f"value, as for a learned temperature. Take {name} out of the grid."
        )


def explored(values: Mapping[str, float], grid: Grid, rng: np.random.Generator) -> dict:
    """Each value, drawn again from the grid or else scaled a little, within the grid's range."""

    def change(x: float, given: Sequence[float]) -> float:
        if rng.random() < REDRAW:
            return rng.choice(given)
        factor, low, high = rng.choice(FACTORS), min(given), max(given)
        is_discount = low >= 0.5 and high < 1  # What matters then is the horizon, 1 / (1 - x).
        return np.clip(1 - (1 - x) * factor if is_discount else x * factor, low, high)

    return {name: float(change(x, grid[name])) for name, x in values.items()}


class Lineage:
    """A row for each run at step 0, and for each time that one took another's place. It is kept in a sweep's folder.

    A row has the `step`, the `run`, the `parent` that it copied, both their scores, and its new `values`.
    """

    def __init__(
        self, points: Sequence[dict[str, float]], seeds: Sequence[int], grid: Grid, folder: Path | None
    ) -> None:
        self.grid, self._path = grid, folder / LINEAGE if folder else None
        self._first = first = [
            {"step": 0, "run": run, "parent": None, "seed": seed, "values": point}
            for run, (point, seed) in enumerate(zip(points, seeds, strict=True))
        ]
        self.rows = list(logs.read(self._path)) if self._path else []
        if (founders := [row for row in self.rows if not row["step"]]) != first[: len(founders)] or (
            len(founders) < min(len(first), len(self.rows))
        ):
            raise UsageError(f"The population in {folder} began with another grid or other seeds. Give a new folder.")

    def resume(self, checkpoint: Checkpoint | None) -> None:
        """Goes on from a run's checkpoint, or from the start. It refuses if rows that led there are lost."""
        if checkpoint:
            needed = checkpoint.info.get("rows", {}).get(LINEAGE, len(self._first))
            if (lost := needed - self.count(checkpoint.info["step"])[LINEAGE]) > 0:
                raise UsageError(
                    f"{self._path} has lost {lost} of its rows, which hold the values that the runs train with. "
                    "Restore it from a backup, or start again in a new folder."
                )
        if self._path:
            logs.drop_torn_line(self._path)
        for row in self._first[len(self.rows) :]:
            self.add(row)

    def count(self, step: int) -> dict[str, int]:
        """How many rows a checkpoint of this step rests on."""
        return {LINEAGE: sum(row["step"] < step for row in self.rows)}

    def add(self, row: logs.Row) -> None:
        if self._path:
            logs.append(self._path, row)
            files.sync(self._path)
        self.rows.append(row)

    def rewind(self, step: int) -> None:
        """Forgets the copies from `step` on, which a checkpoint of that step does not hold."""
        self.rows = [row for row in self.rows if row["step"] < max(step, 1)]
        if self._path:
            logs.rewind(self._path, max(step - 1, 0))

    def values(self, run: int) -> dict[str, float]:
        return next(row["values"] for row in reversed(self.rows) if row["run"] == run)


class Population:
    """Runs that train at once. After each evaluation, the worst quarter start over from the best quarter."""

    def __init__(
        self,
        runner: FamilyRunner,
        runs: Sequence[int],
        records: Sequence[Record],
        lineage: Lineage,
    ) -> None:
        self._runner, self._runs, self._records, self._lineage = runner, runs, records, lineage
        lineage.rewind(runner.steps)
        for place, run in enumerate(runs):
            runner.set_floats(place, lineage.values(run))
            records[place].other_rows = lineage.count

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def advance(self, count: int) -> list[Exception | None]:
        steps = self._runner.steps
        scored = [
            (place, x) for place, x in enumerate(self._records) if not x.error and is_scored(x.evaluations, steps)
        ]
        self._select({place: record.evaluations[-1]["mean_return"] for place, record in scored})
        return self._runner.advance(count)

    def _select(self, scores: dict[int, float]) -> None:
        ranked, steps = sorted(scores, key=lambda place: scores[place]), self._runner.steps
        rng, quarter = np.random.default_rng([self._lineage.rows[0]["seed"], steps]), max(len(ranked) // 4, 1)
        for place in ranked[:quarter]:
            if scores[parent := int(rng.choice(ranked[-quarter:]))] > scores[place]:
                values = explored(self._lineage.values(self._runs[parent]), self._lineage.grid, rng)
                who = {"step": steps, "run": self._runs[place], "parent": self._runs[parent]}
                self._lineage.add(who | {"score": scores[place], "parent_score": scores[parent], "values": values})
                self._runner.copy(parent, place)
                self._runner.set_floats(place, values)

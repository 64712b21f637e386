"""Decides which of a sweep's runs advance together, as a family."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from jaxrl.core import Agent
from jaxrl.envs.env import CompiledEnv, Env
from jaxrl.programs.floats import with_jitted_learner
from jaxrl.sweeps.family import Family
from jaxrl.sweeps.grids import MOST_OPEN, can_trace
from jaxrl.sweeps.jobs import GridJob
from jaxrl.sweeps.stack import Stack
from jaxrl.sweeps.threads import Threads, are_threads
from jaxrl.training import freezing
from jaxrl.training.options import SweepOptions
from jaxrl.training.sizes import require_room_at_once, require_room_to_train, runs_that_fit


def groups(
    factory: Callable[..., Agent],
    frozen: tuple[str, ...],
    env: Env,
    grid: dict[str, list[Any]],
    waiting: list[GridJob],
    o: SweepOptions,
    devices: list[Any],
) -> Iterator[tuple[list[GridJob], Family | None]]:
    """The unfinished runs in groups, each with its family. In a Gymnasium environment they train alone."""
    is_eager = jax.config.jax_disable_jit and not o.evolve  # type: ignore[attr-defined]
    if is_eager or not isinstance(env, CompiledEnv):
        # Those that have begun come last, so that one whose environment always raises cannot hold up the rest.
        yield from (([job], None) for job in sorted(waiting, key=lambda job: job.begun))
        return
    floats = [name for name, values in grid.items() if all(isinstance(x, float) for x in values)]
    floats = [name for name in floats if waiting and can_trace(factory, waiting[0].point, name)]
    alike: dict[tuple, list[GridJob]] = {}
    for job in waiting:
        alike.setdefault(tuple(i for name, i in zip(grid, job.index, strict=False) if name not in floats), []).append(
            job
        )
    for jobs in alike.values():
        first, agent = jobs[0], with_jitted_learner(jobs[0].agent)
        most = len(jobs) if o.evolve else o.wave or runs_that_fit(agent, env, len(jobs), devices)
        size = _even_share(len(jobs), min(most, MOST_OPEN) if first.path else most)
        build = functools.partial(_with_floats, factory, frozen, first)
        if are_threads(devices):
            family: Family = Threads(build, floats, env, len(devices), size)
        else:
            used = devices[: _even_share(size, len(devices))] if size < 2 * len(devices) else devices
            family = Stack(build, floats, env, used, -(-size // len(used)) * len(used))
        for _, same_step in itertools.groupby(sorted(jobs, key=lambda job: job.steps), key=lambda job: job.steps):
            while group := list(itertools.islice(same_step, family.size)):
                yield group, family


def _with_floats(factory: Callable[..., Agent], frozen: tuple[str, ...], job: GridJob, /, **floats: Any) -> Agent:
    """With no floats it is the job's own agent, whose learner has been traced already."""
    return freezing.frozen(factory(**job.point | floats) if floats else job.agent, frozen)


def require_room(jobs: list[GridJob], env: Env, o: SweepOptions, devices: Sequence[Any]) -> None:
    """Refuses a run, a `wave` or a population that cannot fit. One agent stands for those that differ in floats."""
    alike: dict[str, list[Agent]] = {}
    for job in jobs:
        values = (*job.point.values(), *job.agent.settings.values())
        alike.setdefault(repr([x for x in values if not isinstance(x, float)]), []).append(job.agent)
    remedy = "A population cannot be split, so give it fewer seeds or values." if o.evolve else "Lower wave."
    for agents in alike.values():
        require_room_to_train(agent := with_jitted_learner(agents[0]), env, 1)
        if (at_once := len(agents) if o.evolve else min(o.wave or 1, len(agents))) > 1:
            require_room_at_once(agent, env, at_once, devices, remedy)


def _even_share(total: int, most: int) -> int:
    """The size of the fewest, equal parts of `total` that are no larger than `most`."""
    return -(-total // -(-total // most))

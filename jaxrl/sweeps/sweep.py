"""Seeds times a grid."""

import contextlib
import dataclasses
import logging
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.core.agent import Agent
from jaxrl.envs.env import CompiledEnv, Env
from jaxrl.envs.fidelity import require_faithful
from jaxrl.envs.make import make
from jaxrl.errors import UsageError
from jaxrl.recipes.effect import require_effect, tolerating
from jaxrl.runs.record import is_scored
from jaxrl.runs.resuming import data_as_begun, env_as_begun, factory_as_begun
from jaxrl.runs.sweep_folder import SweepFolder, holds_sweep
from jaxrl.runs.trackers.tracking import Track, tracker_classes
from jaxrl.sweeps import population
from jaxrl.sweeps.grids import MOST_RUNS, checked_grid, checked_seeds
from jaxrl.sweeps.results import Runs, shown
from jaxrl.sweeps.schedule import Member, Shared, align, find_progress, require_one_length, train_wave, waves
from jaxrl.training import finetuning, freezing
from jaxrl.training.advice import advise
from jaxrl.training.data import read, require_same_steps, require_usable
from jaxrl.training.devices import DeviceChoice, Devices, choose
from jaxrl.training.goals import require_one_task
from jaxrl.training.loop import Callback
from jaxrl.training.options import SweepOptions
from jaxrl.training.progress import Progress
from jaxrl.training.signals import HeldSignals
from jaxrl.training.sizes import require_room_for_wave, require_room_to_train
from jaxrl.training.train import describe_start, require_fit

logger = logging.getLogger("jaxrl")


@dataclasses.dataclass(frozen=True)
class _Tolerant:
    """A keyword need take effect only somewhere in the grid. Two of one factory are equal, and so share programs."""

    factory: Callable[..., Agent]

    def __call__(self, **point: Any) -> Agent:
        with tolerating():
            return self.factory(**point)


def sweep(
    factory: Callable[..., Agent],
    env: Any,
    *,
    steps: int,
    seeds: int | Sequence[int] = 5,
    grid: Mapping[str, Iterable[Any]] | None = None,
    out: str | os.PathLike[str] | None = None,
    data: Any = None,
    init: Any = None,
    freeze: freezing.Freeze = (),
    track: Track = None,
    callback: Callback | None = None,
    devices: DeviceChoice = "all",
    on_start: Callable[[], object] | None = None,
    **options: Any,
) -> Runs:
    """Trains `factory(**point)` for each point of a grid and each seed, and evaluates every run at its end.

    In a compiled environment, runs that differ only in seeds and floats share one program and spread over the
    devices; other values get a program each. In a Gymnasium one, the runs take turns. A run that meets a NaN is
    reported and scores NaN, and the others go on.

    Args:
        factory: Builds an agent from one keyword per key of the grid. It may be given traced floats.
        env: Anything that `make` takes.
        steps: For each run.
        seeds: A count, for the seeds from 0 up, or the seeds themselves.
        grid: The values to try for each keyword.
        out: A folder in which each run gets an ordinary run folder. The same call resumes, and may add steps, seeds
            or values. Without one, a run's `state` keeps its params but not its optimizer or replay.
        data: As for `train`. All the runs share it.
        init: As for `train`. All the runs start from it.
        freeze: As for `train`.
        track: As for `train`. Each run is tracked apart, and the seeds of a point are a group.
        callback: As for `train`, with the run's `point` and `seed` in each report. True stops the whole sweep.
        devices: A count, "all" or a list of this host's devices.
        on_start: As for `train`.
        **options: `wave`, `evolve`, and those of `train`.

    Examples:
        >>> env = rl.make("jaxrl/CartPole-v1")
        >>> def build(rate):
        ...     return rl.agents.a2c(env, learning_rate=rate, hidden=(8,), normalize=False)
        >>> runs = rl.sweep(build, env, steps=128, seeds=3, grid={"rate": [1e-4, 1e-3]}, devices=1, progress=False)
        >>> runs.scores.shape, runs.point((1, 0))
        ((2, 3), {'rate': 0.001})
    """
    env, o = env_as_begun(make(env), out), SweepOptions(**SweepOptions.checked(options), steps=steps)
    if o.eval_every is None and out is None and not o.evolve:
        o = dataclasses.replace(o, eval_every=0)
    if o.evolve:  # Runs are saved one by one, and after a kill between two they must still share a step.
        o = dataclasses.replace(o, keep=max(o.keep, 2))
    if env.num_envs is not None:
        raise UsageError(f"A sweep builds its own copies of the environment. Give an id or a function for {env.name}.")
    values, seed_list, chosen = checked_grid(grid or {}), checked_seeds(seeds), choose(devices, jax.local_devices())
    at_once = (o.wave or 1) > 1 or (devices != "all" and chosen != jax.local_devices()[:1])
    if at_once and not isinstance(env, CompiledEnv):
        raise UsageError(
            "In a Gymnasium environment a sweep's runs take turns on the first device, so leave out devices and wave. "
            "To train several at once, start a process for each, with its own seeds and folder."
        )
    shape = (*map(len, values.values()), len(seed_list))
    if math.prod(shape) > MOST_RUNS:
        raise UsageError(f"This sweep has {math.prod(shape):,} runs; the most is {MOST_RUNS:,}.")
    if isinstance(factory, Agent):
        raise UsageError("sweep takes a function that builds the agent, such as lambda: rl.agents.ppo(env).")
    factory = _Tolerant(factory_as_begun(factory, out))
    one_device, begun = Devices(jax.local_devices()[:1]), out is not None and holds_sweep(out)
    members: list[Member] = []
    for index in np.ndindex(shape[:-1]):
        point = {name: values[name][i] for name, i in zip(values, index, strict=True)}
        agent = factory(**point)
        require_fit(agent, env, o, one_device, saved=out is not None)
        if not members:
            data, amended = (None, False) if data is None else read(data, agent, env)
            start = describe_start(data, init, freeze) | ({"evolve": "true"} if o.evolve else {})
            start = data_as_begun(start, out) if amended else start
        require_usable(data, agent, begun=begun)
        held = freezing.held(freeze, agent, init)
        members += [
            Member(len(members) + k, (*index, k), point, seed, agent, start) for k, seed in enumerate(seed_list)
        ]
    if not begun:
        require_effect({member.agent: None for member in members})
        require_same_steps(data, env)
        require_one_task({member.agent: None for member in members}, env, data)
    require_faithful(env, begun=begun)
    trackers, lineage = tracker_classes(track), None
    if o.evolve:
        population.require_fit(factory, env, values, len(members), o)
    _require_room(members, env, o, chosen)

    with HeldSignals() as signals, contextlib.ExitStack() as stack:
        if out is not None:
            folder = stack.enter_context(SweepFolder(out, list(values)))
            for member in members:
                member.path = folder.member({name: shown(x) for name, x in member.point.items()}, member.seed)
                find_progress(member, env, o)
        if o.evolve:
            points, own_seeds = [member.point for member in members], [member.seed for member in members]
            lineage = population.Lineage(points, own_seeds, values, None if out is None else folder.path)
            align(members, lineage)
        require_one_length(members, o.steps)
        for agent in {member.agent: None for member in members if begun and not member.steps}:
            require_usable(data, agent)
        waiting = [member for member in members if not member.error and not member.run]
        weights = finetuning.read(init, {member.agent: None for member in waiting if not member.steps})
        if on_start and waiting:
            on_start()
        advise({member.agent: None for member in waiting}, o.steps)
        progress = Progress(len(waiting), enabled=o.progress and one_device.host == 0)
        stack.callback(progress.close)
        shared = Shared(env, data, weights, held, trackers, callback, lineage, o, signals, one_device, progress)
        for wave in waves(factory, env, values, waiting, o, chosen):
            if signals.received or train_wave(wave, shared):
                break
        if signals.received and out is not None:
            logger.warning("Stopped and saved to %s. The same call resumes.", out)

    scores = np.full(shape, np.nan)
    for member in members:
        if (run := member.run) and not member.error and run.steps >= o.steps and is_scored(run.evaluations, run.steps):
            scores[member.index] = run.evaluations[-1]["mean_return"]
    diverged = {member.index: member.error for member in members if member.error}
    runs = {member.index: member.run for member in members if member.run}
    return Runs(values, seed_list, scores, diverged, runs, lineage.rows if lineage else ())


def _require_room(members: list[Member], env: Env, o: SweepOptions, devices: Sequence[Any]) -> None:
    """Refuses a run, a `wave` or a population that cannot fit. One agent stands for those that differ in floats."""
    alike: dict[str, list[Agent]] = {}
    for member in members:
        values = (*member.point.values(), *member.agent.settings.values())
        alike.setdefault(repr([x for x in values if not isinstance(x, float)]), []).append(member.agent)
    remedy = "A population cannot be split, so give it fewer seeds or values." if o.evolve else "Lower wave."
    for agents in alike.values():
        require_room_to_train(agents[0], env, 1)
        if (at_once := len(agents) if o.evolve else min(o.wave or 1, len(agents))) > 1:
            require_room_for_wave(agents[0], env, at_once, devices, remedy)

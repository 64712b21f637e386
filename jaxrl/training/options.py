"""The keywords of `train` and `sweep` that are also flags, and when they make something due."""

import dataclasses

from jaxrl.settings.keywords import Keywords, count, setting

_LONGEST = 2**53


class RunOptions(Keywords):
    """Intervals are in steps, and round up to whole rollouts."""

    steps: int = count(default=100_000, help="Steps to reach, over all environments; offline, updates.", high=_LONGEST)
    log_every: int | None = count(
        default=None, help="Steps per report; by default 1% of the run, or up to 10% of a short one.", high=_LONGEST
    )
    eval_every: int | None = count(
        default=None,
        help="Steps per evaluation, 0 for none; by default 10% of the run, and at least 10,000.",
        low=0,
        high=_LONGEST,
    )
    eval_episodes: int = count(default=10, help="Episodes per evaluation.", high=1024)
    eval_max_steps: int | None = count(
        default=None, help="Cap their length; by default 1,000 to 10,000, or a longer limit.", high=2**30
    )
    checkpoint_every: int | None = count(default=None, help="Steps per checkpoint.", high=_LONGEST)
    checkpoint_seconds: float = setting(default=300.0, help="The longest time between checkpoints.", low=0)
    keep: int = count(default=3, help="How many checkpoints stay; in a population, at least 2.")
    tensorboard: bool | None = setting(default=None, help="Write TensorBoard events; by default if it is installed.")
    overlap: bool = setting(
        default=False, help="Let workers step while an off-policy agent learns; it then acts one update behind."
    )
    progress: bool = setting(default=True, help="Show progress on stderr.")


class TrainOptions(RunOptions):
    """Those of a single run."""

    seed: int = setting(default=0, help="The source of all the run's randomness.", low=0, high=2**32 - 1)


class SweepOptions(RunOptions):
    """The keywords of `sweep` that are also flags."""

    wave: int | None = count(default=None, help="Runs trained at once; by default as many as fit in memory.")
    evolve: bool = setting(
        default=False, help="Population-based training: after each evaluation, the worst runs copy and vary the best."
    )


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The options' intervals in whole rollouts. Everything is also due at the end."""

    total: int
    log_every: int
    eval_every: int
    checkpoint_every: int

    @classmethod
    def of(cls, o: RunOptions, rollout_steps: int) -> "Schedule":
        """For an agent with rollouts of this many steps."""
        eval_every = max(o.steps // 10, 10_000) if o.eval_every is None else o.eval_every or o.steps
        shortest = min(max(8 * rollout_steps, 1000), 2**14)  # A report ends a chunk, which must outweigh its call.
        log_every = o.log_every or max(o.steps // 100, min(o.steps // 10, shortest), 1)
        steps = o.steps, log_every, eval_every, o.checkpoint_every or o.steps
        return cls(*(-(-n // rollout_steps) * rollout_steps for n in steps))

    def due(self, steps: int, every: int) -> bool:
        """Whether an interval ends at `steps`."""
        return steps % every == 0 or steps == self.total

    def next_stop(self, steps: int) -> int:
        """The first step after `steps` at which anything is due."""
        intervals = self.log_every, self.eval_every, self.checkpoint_every
        return min(self.total, *(steps - steps % every + every for every in intervals))

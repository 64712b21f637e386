"""Evaluates a runner's runs during training."""

import contextlib
from collections.abc import Sequence

from jaxrl.envs.env import Env, GymEnv
from jaxrl.evaluation.evaluate import DEFAULT_CAP, warn_of_cap
from jaxrl.evaluation.playing import HOSTED_COPIES, Halted
from jaxrl.runs.record import Record, is_scored
from jaxrl.training.options import RunOptions
from jaxrl.training.runners import Runner


class Scoring:
    """Does nothing without an environment. `every` is the number of steps between evaluations."""

    def __init__(self, runner: Runner, records: Sequence[Record], env: Env | None, o: RunOptions, every: int) -> None:
        self._runner, self._records, self._env, self._episodes = runner, records, env, o.eval_episodes
        # Where no episode ever ends, an evaluation's episodes are kept no longer than the training between two of them.
        limit = (env and env.spaces.time_limit) or 0
        self._cap, self._warned = o.eval_max_steps or max(limit, min(max(every, 1000), DEFAULT_CAP)), False

    def dry_run(self) -> None:
        """Plays one step of an evaluation, so that one which cannot work fails before there is anything to lose."""
        try:
            if self._env:
                with contextlib.suppress(Halted):
                    most = HOSTED_COPIES if isinstance(self._env, GymEnv) else self._episodes  # One batch.
                    self._runner.evaluate(self._env, min(self._episodes, most), 1)
        except Exception as error:
            error.add_note(
                "This came from trying an evaluation before training. Evaluating builds more copies of the environment "
                "beside those that train. Give eval_env= another environment, or turn it off with eval_every=0."
            )
            raise

    def evaluate(self) -> None:
        """Scores the runs that have no score at this step. One that a signal cuts short is left for the resume."""
        runner, records = self._runner, list(enumerate(self._records))
        waiting = [(run, x) for run, x in records if not (x.error or is_scored(x.evaluations, runner.steps))]
        if self._env and waiting:
            with contextlib.suppress(Halted):
                evaluations = runner.evaluate(self._env, self._episodes, self._cap)
                self._warned = self._warned or any(warn_of_cap(x, "eval_max_steps") for x in evaluations)
                for run, record in waiting:
                    record.evaluated(runner.steps, evaluations[run], runner.weights(run))

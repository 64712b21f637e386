"""The one training loop. Reports, evaluations, checkpoints and signals all happen between compiled chunks."""

import contextlib
import logging
import os
import time
from collections.abc import Callable
from typing import Any

from jaxrl.core.agent import Agent
from jaxrl.core.errors import UsageError
from jaxrl.core.keywords import Keywords, count, setting
from jaxrl.core.limits import readable_bytes
from jaxrl.envs.env import Env
from jaxrl.envs.make import make
from jaxrl.storage import RunWriter
from jaxrl.training.evaluation import EvaluationOptions, play, require_same_spaces
from jaxrl.training.policy import Policy
from jaxrl.training.progress import Progress
from jaxrl.training.run import Run, describe, from_checkpoint
from jaxrl.training.runners import Runner, open_runner
from jaxrl.training.signals import HeldSignals

logger = logging.getLogger("jaxrl")

Callback = Callable[[dict[str, Any]], bool | None]

_CHUNK_SECONDS = 0.25
_LONGEST = 2**53


class TrainOptions(Keywords):
    """The keywords of `train` that are also flags. Intervals are in steps, and round up to whole rollouts."""

    steps: int = count(default=100_000, help="Environment steps to reach, over all environments.", high=_LONGEST)
    seed: int = setting(default=0, help="The source of all the run's randomness.", low=0, high=2**32 - 1)
    log_every: int | None = count(default=None, help="Steps per report; by default 1% of the run.", high=_LONGEST)
    eval_every: int | None = count(
        default=None,
        help="Steps per evaluation, 0 for none; by default 10% of the run, from 10,000.",
        low=0,
        high=_LONGEST,
    )
    eval_episodes: int = count(default=10, help="Episodes per evaluation.")
    checkpoint_every: int | None = count(default=None, help="Steps per checkpoint.", high=_LONGEST)
    checkpoint_seconds: float = setting(default=300.0, help="The longest time between checkpoints.", low=0)
    keep: int = count(default=3, help="How many checkpoints stay.")
    tensorboard: bool | None = setting(default=None, help="Write TensorBoard events; by default if it is installed.")
    progress: bool = setting(default=True, help="Show progress on stderr.")


def train(
    agent: Agent,
    env: Any,
    *,
    steps: int,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    callback: Callback | None = None,
    eval_env: Any = None,
    **options: Any,
) -> Run:
    """Trains an agent until it has taken `steps` environment steps, rounded up to whole rollouts.

    On Ctrl-C or SIGTERM it saves a checkpoint and then lets the signal act. In a notebook, Ctrl-C returns the run.

    Args:
        agent: From a recipe in `jaxrl.agents`, or built by hand.
        env: Anything that `make` takes.
        steps: Counted over all of the agent's environments.
        seed: The source of all the run's randomness.
        out: A folder for settings, metrics and checkpoints. The same call resumes from it, and a larger `steps`
            extends the run. Without one, nothing is written and nothing is evaluated unless `eval_every` is given.
        callback: Is given each report as a dict. The run stops if it returns True.
        eval_env: Where to evaluate during training, if not in `env`. A user's vector environment needs one.
        **options: `log_every`, `eval_every`, `eval_episodes`, `checkpoint_every`, `checkpoint_seconds`, `keep`,
            `tensorboard` and `progress`, as described by `jaxrl train --help`.

    Raises:
        NonFiniteError: If an observation, reward, action, loss or gradient is NaN or infinite.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"train takes an Agent, such as rl.agents.ppo(env); got {agent!r}.")
    env, o = make(env), TrainOptions(**TrainOptions.checked(options), steps=steps, seed=seed)
    eval_env = _checked(agent, env, eval_env, o, saved=out is not None)

    with HeldSignals() as signals, contextlib.ExitStack() as stack:
        writer = checkpoint = None
        if out is not None:
            settings = describe(agent, env, o.seed)
            writer = stack.enter_context(RunWriter(out, settings, keep=o.keep, tensorboard=o.tensorboard))
            checkpoint = writer.latest()
            if checkpoint and checkpoint.info["step"] >= o.steps:
                logger.info("The run in %s already has %s steps.", out, f"{checkpoint.info['step']:,}")
                return from_checkpoint(writer, checkpoint, agent)
            if checkpoint:
                logger.info("Resuming %s from step %s.", out, f"{checkpoint.info['step']:,}")
        runner = stack.enter_context(open_runner(agent, env, o.seed, checkpoint))
        if checkpoint:
            checkpoint.close()
        session = _Session(runner, o, writer, eval_env, callback)
        session.run(lambda: signals.received is not None)
        if signals.received and writer:
            logger.warning("Stopped at step %s and saved to %s. The same call resumes.", f"{runner.steps:,}", out)
        return session.result()


def _checked(agent: Agent, env: Env, eval_env: Any, o: TrainOptions, *, saved: bool) -> Env | None:
    """Refuses what cannot work before anything is written or allocated. Returns where to evaluate, if at all."""
    require_same_spaces(agent, env)
    if env.num_envs not in (None, agent.num_envs):
        raise UsageError(f"{env.name} has {env.num_envs} copies, but the agent has num_envs={agent.num_envs}.")
    if o.checkpoint_every and not saved:
        raise UsageError("checkpoint_every needs a folder to save in. Give out= as well.")
    agent.require_room()
    if size := agent.footprint().get("replay"):
        logger.info("Replay takes %s.", readable_bytes(size))
    if o.eval_every == 0 or not (saved or o.eval_every or eval_env is not None):
        return None
    if eval_env is None and env.num_envs is not None:
        if o.eval_every:
            raise UsageError(f"Evaluating in {env.name} would reset the episodes being trained on. Give eval_env=.")
        return None
    eval_env = env if eval_env is None else make(eval_env)
    require_same_spaces(agent, eval_env)
    return eval_env


class _Session:
    """One process's stretch of a run."""

    def __init__(
        self, runner: Runner, o: TrainOptions, writer: RunWriter | None, eval_env: Env | None, callback: Callback | None
    ) -> None:
        self.runner, self.o, self.writer, self.eval_env, self.callback = runner, o, writer, eval_env, callback
        self.total = self._whole(o.steps)
        self.log_every = self._whole(o.log_every or o.steps / 100)
        self.eval_every = self._whole(o.eval_every or max(o.steps / 10, 10_000)) if eval_env else self.total
        self.checkpoint_every = self._whole(o.checkpoint_every or self.total)
        if writer:
            writer.rewind(runner.steps)
        self.metrics, self.evaluations = (writer.metrics(), writer.evaluations()) if writer else ([], [])
        self.best = max((row["mean_return"] for row in self.evaluations), default=-float("inf"))
        self.reported, self.saved_at = (time.monotonic(), runner.steps), time.monotonic()

    def run(self, interrupted: Callable[[], bool]) -> None:
        runner, rollout_steps = self.runner, self.runner.agent.rollout_steps
        intervals, rollouts, stop = (self.log_every, self.eval_every, self.checkpoint_every), 1, False
        with contextlib.closing(Progress(runner.steps, self.total, enabled=self.o.progress)) as progress:
            while not stop:
                boundary = min(self.total, *(runner.steps - runner.steps % every + every for every in intervals))
                taken, began = min(rollouts, (boundary - runner.steps) // rollout_steps), time.monotonic()
                runner.advance(taken)
                rollouts = max(1, min(4 * rollouts, int(taken * _CHUNK_SECONDS / (time.monotonic() - began + 1e-6))))

                row = self._report() if self._due(self.log_every) else {}
                progress.update(runner.steps, row.get("return"))
                stop = bool(row and self.callback and self.callback(row))
                if self.eval_env and (self._due(self.eval_every) or stop):
                    self._evaluate(self.eval_env)
                stop = stop or interrupted() or runner.steps == self.total
                overdue = time.monotonic() - self.saved_at >= self.o.checkpoint_seconds
                if stop or (self.writer and (overdue or self._due(self.checkpoint_every))):
                    self._save()

    def result(self) -> Run:
        train_state, out = self.runner.loop.train_state, self.writer.path if self.writer else None
        return Run(self._policy(), self.runner.steps, self.metrics, self.evaluations, out, lambda: train_state)

    def _whole(self, steps: float) -> int:
        rollout_steps = self.runner.agent.rollout_steps
        return int(-(-steps // rollout_steps)) * rollout_steps

    def _due(self, every: int) -> bool:
        return self.runner.steps % every == 0 or self.runner.steps == self.total

    def _policy(self) -> Policy:
        train_state = self.runner.loop.train_state
        return Policy(self.runner.agent, train_state.params, train_state.state, train_state.step)

    def _report(self) -> dict[str, Any]:
        (then, before), now, steps = self.reported, time.monotonic(), self.runner.steps
        metrics = self.runner.report() | {"steps_per_second": (steps - before) / max(now - then, 1e-9)}
        self.reported = now, steps
        if self.writer:
            self.writer.log(steps, metrics)
        self.metrics.append({"step": steps} | metrics)
        return dict(self.metrics[-1])

    def _evaluate(self, env: Env) -> None:
        self.runner.check_params()
        # A low cap, so that an environment that never ends an episode cannot stall training.
        options = EvaluationOptions(
            episodes=self.o.eval_episodes, seed=self.o.seed ^ 2**31, max_steps=env.spaces.time_limit or 1000
        )
        policy, steps = self._policy(), self.runner.steps
        row = play(policy, env, options).as_json()
        self.evaluations.append({"step": steps} | row)
        if self.writer:
            self.writer.log_evaluation(steps, row)
            if row["mean_return"] >= self.best:
                weights = {"params": policy.params, "state": policy.state, "step": policy.clock}
                self.writer.save_best(steps, {"loop": {"train_state": weights}}, {"mean_return": row["mean_return"]})
        self.best = max(self.best, row["mean_return"])

    def _save(self) -> None:
        self.runner.check_params()
        if self.writer:
            self.writer.save(self.runner.steps, self.runner.snapshot(), {})
        self.saved_at = time.monotonic()

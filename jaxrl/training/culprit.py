"""Finds the call of a loss that first gave a NaN, by training again from the last good state.

Results do not depend on the chunk size, so the run's own programs lead to the same rollout. Only that one is watched,
and a run that does not fail pays nothing.
"""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core import Agent, Transition
from jaxrl.core.calls import Call, listening, on_host
from jaxrl.envs.teams.joint_agent import joined
from jaxrl.errors import NonFiniteError
from jaxrl.objectives.diagnosis import diagnose, differentiated
from jaxrl.runs.folder import RunFolder
from jaxrl.training import freezing
from jaxrl.training.driver import Driver, Job
from jaxrl.training.runners import SingleRunner

logger = logging.getLogger("jaxrl")

_PATIENCE_SECONDS = 60.0
"""If finding it would take longer, it is left until the error is asked for it."""
_STRIDE = 2**14
"""The most steps between two chances for Ctrl-C."""
_SHOW = "print(rl.diagnose(error.loss, error.params, error.batch, error.key, error.state))"


def explain(
    error: NonFiniteError, driver: Driver, job: Job, data: Callable[[], Transition | None], pace: float
) -> None:
    """Gives the error of a job its cause. `pace` is the seconds that a step took."""
    start = max(RunFolder(job.path).saved_steps(), default=0) if job.path else 0

    def find() -> Call | None:
        logger.info("Training again from step %s, to find what caused the NaN.", f"{start:,}")
        driver.data, job.checkpoint = data(), RunFolder(job.path).at(start) if job.path and start else None
        try:
            with listening(None), driver.runner(job) as runner:
                agent = joined(freezing.frozen(job.agent, driver.frozen).replace(), driver.env)[0]
                call = _first_bad_call(runner, agent, error.step)
        finally:
            driver.data = job.checkpoint = None
        with listening(None):
            bad = diagnose(*call).non_finite if call else ()
        error.detail = f"Not finite: {'; '.join(bad)}. In Python, {_SHOW} shows more." if bad else ""
        return call

    error.shown_by(find)
    if pace * (error.step - start) > _PATIENCE_SECONDS:
        error.detail = f"In Python, {_SHOW} finds the term and the network, by training again from step {start}."
        return
    try:
        error.loss  # noqa: B018
    except Exception as failure:  # It must not hide the run's own error.
        error.shown_by(lambda: None)
        error.add_note(f"Training again to find its cause failed: {failure!r}")


def _first_bad_call(runner: SingleRunner, agent: Agent, step: int) -> Call | None:
    """`agent` is a copy of the runner's that has not been traced yet."""
    found: list[Call] = []

    def receive(seen: tuple[Any, Call]) -> None:
        if not found and not seen[0]:
            found.append(seen[1])

    def watch(call: Call) -> None:
        value, aux, grads = differentiated(*call)
        squares = [jnp.sum(jnp.square(x)) for x in jax.tree.leaves(grads)]  # As in grad_norm, they may overflow.
        checks = [jnp.isfinite(x).all() for x in (value, sum(squares), *aux.metrics.values())]
        on_host(receive, (jnp.stack(checks).all(), call))

    with contextlib.suppress(NonFiniteError):  # Of an action, in an environment that did not repeat itself.
        while (left := (step - 1 - runner.steps) // runner.rollout_steps) > 0:
            if any(runner.advance(min(left, max(_STRIDE // runner.rollout_steps, 1)))):
                return None
        with listening(watch):
            runner.use(agent)
            runner.advance(1)
    jax.effects_barrier()
    return found[0] if found else None

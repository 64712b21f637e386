"""Steps Gymnasium environments on behalf of a loop that must not be interrupted by an exception."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxrl.core import Tree
from jaxrl.envs.env import Outcome, Stepper
from jaxrl.errors import NonFiniteError, UsageError


class GuardedStepper:
    """Refuses every step after the first that fails, and keeps what is needed to go back to the last whole rollout.

    Args:
        stepper: This host's environments.
        horizon: The steps of a rollout.
        on_step: Is given each outcome.
        halt: Is asked before each step whether to refuse it.
        count: For messages, how many of the run's environment steps come before each step of the first copy.

    Attributes:
        obs: The observations after the last whole rollout, which is also where the stepper is marked.
        action: That of the step under way, for `on_step`.
        error: What a step raised, or a `NonFiniteError` for an action that no environment was given.
    """

    def __init__(
        self,
        stepper: Stepper,
        *,
        horizon: int = 1,
        on_step: Callable[[Outcome], None],
        halt: Callable[[], Any],
        count: Iterator[int] | None = None,
    ) -> None:
        self.stepper, self.obs, self.n = stepper, stepper.obs, len(jax.tree.leaves(stepper.obs)[0])
        self.error: BaseException | None = None
        self._horizon, self._left, self._on_step, self._halt = horizon, horizon, on_step, halt
        self._count = count or itertools.count(0, self.n)
        self._before, self._steps = 0, next(self._count)
        self._next_obs: Tree = None
        self.action: Tree = None
        stepper.mark()

    def step(self, action: Tree, valid: bool) -> Outcome | None:
        """The outcome, or None for a refusal. `valid` is `is_valid(action)`."""
        if self.error or self._halt():
            return None
        try:
            if not valid:
                raise self._blame(action)
            self.action, outcome = action, self.stepper.step(action)
            self._on_step(outcome)
        except BaseException as error:
            self.error = self.error or (_explained(error) if self._next_obs is None else error)
            return None
        self._before, self._steps = self._steps, next(self._count)
        self._left, self._next_obs = self._left - 1, outcome.next_obs
        if not self._left:
            self.obs, self._left = self.stepper.obs, self._horizon
            self.stepper.mark()
        return outcome

    def send(self, action: Tree, valid: bool) -> None:
        """Lets workers begin the next step. Whatever is wrong comes to light in `step`."""
        if valid and not (self.error or self._halt()):
            self.stepper.send(action)

    def fail(self, error: BaseException) -> None:
        """Takes an error from elsewhere as if a step had raised it."""
        self.error = self.error or error

    def _blame(self, action: Tree) -> NonFiniteError:
        """The error for a bad action, or for the bad observation that caused it."""
        candidates = [
            ("the next observation", self._next_obs, self._before),
            ("the observation", self.stepper.obs, self._steps),
            ("the action", action, self._steps),
        ]
        for quantity, tree, before in candidates:
            for x in jax.tree.leaves(tree):
                if (bad := ~np.isfinite(x).reshape(self.n, -1).all(1)).any():
                    return NonFiniteError(quantity, before + int(bad.argmax()) + 1)
        return NonFiniteError("the action", self._steps + 1)


def _explained(error: BaseException) -> BaseException:
    """Any wrapper may be the first to unpack a first step's result, so the old API is known by Python's complaint."""
    if not (isinstance(error, ValueError) and "(expected 5, got 4)" in str(error)):
        return error
    explained = UsageError(
        "The environment's step returned four values, as in the old Gym API. Return five: obs, reward, terminated, "
        "truncated and info. Or wrap it in shimmy's GymV21CompatibilityV0."
    )
    explained.__cause__ = error
    return explained


def is_valid(action: Tree, xp: Any = np) -> Any:
    """Whether an action holds no NaN or infinity, and no -1, which is what a categorical of NaN logits samples."""
    parts = [xp.isfinite(x).all() if x.dtype.kind == "f" else (x >= 0).all() for x in jax.tree.leaves(action)]
    return parts[0] & parts[-1]

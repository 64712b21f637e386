"""N-step transitions."""

from collections.abc import Callable
from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from jaxrl.core import Apply, Float, TrainState, Transition, View, select_rows
from jaxrl.objectives.checks import COUNT, FRACTION, check_fields

WINDOW_ENTROPY = "window_entropy"


class RewardSum(View):
    """Makes each step a transition of up to `steps` steps. None crosses the end of an episode.

    Each has the discounted sum of its rewards, the `next_obs` and flags of its last step, and its length in the extra
    `steps`. A row that has that extra already counts as so many steps, so nothing is summed twice.

    Attributes:
        signals: The names of extras that are summed as the reward is.
        entropy: `train_state, steps -> entropies`, the policy's at `obs`, which are stored as the extra `entropy`.
            Wherever that extra comes from, its discounted sum over all but the first step becomes `window_entropy`,
            which the soft critics' losses pay.
    """

    steps: int
    _: KW_ONLY
    gamma: Float = 0.99
    signals: tuple[str, ...] = ()
    entropy: Callable[[TrainState, Transition], Array] | None = None

    def __post_init__(self) -> None:
        check_fields(self, steps=COUNT, gamma=FRACTION)

    @property
    def after(self) -> int:
        return self.steps - 1

    def storing(self, train_state: TrainState, batch: Transition) -> Transition:
        return _counted(batch.with_extras(entropy=self.entropy(train_state, batch)) if self.entropy else batch)

    def __call__(self, apply: Apply, batch: Transition, key: Array) -> Transition:
        return self.summed(batch)

    def summed(self, path: Transition) -> Transition:
        """The transitions from each step of a `[T, B]` path but its last `steps - 1`."""
        path, length = _counted(path), path.shape[0] - self.after
        window, grows = path[:length], True
        for k in range(1, self.steps):
            step, so_far = path[k : k + length], window.extras["steps"]
            discount = self.gamma**so_far
            earned = {name: step.extras[name] for name in self.signals}
            if WINDOW_ENTROPY in path.extras:
                earned[WINDOW_ENTROPY] = step.extras["entropy"] + step.extras[WINDOW_ENTROPY]
            longer = window.replace(
                reward=window.reward + discount * step.reward,
                next_obs=step.next_obs,
                terminated=step.terminated,
                truncated=step.truncated,
            ).with_extras(
                steps=so_far + step.extras["steps"],
                **{name: window.extras[name] + discount * x for name, x in earned.items()},
            )
            grows = grows & ~window.ended & step.mask & (longer.extras["steps"] <= self.steps)
            window = select_rows(grows, longer, window)
        return window


def _counted(steps: Transition) -> Transition:
    """Single steps, as transitions of length 1."""
    own = {WINDOW_ENTROPY: jnp.zeros(steps.shape)} if "entropy" in steps.extras else {}
    return steps.replace(extras=own | {"steps": jnp.ones(steps.shape, jnp.int32)} | steps.extras)

"""Renews the carry that a window was stored with."""

from dataclasses import KW_ONLY

from jax import Array

from jaxrl.core import Apply, Network, Transition, View
from jaxrl.objectives.encode import burned_in


class BurnIn(View):
    """Finds each window's first carry by running the torso over `steps` earlier steps (Kapturowski et al. 2019)."""

    torso: Network
    _: KW_ONLY
    steps: int

    @property
    def before(self) -> int:
        return self.steps

    def __call__(self, apply: Apply, batch: Transition, key: Array) -> Transition:
        return burned_in(apply, batch, self.torso, self.steps)

"""Targets for action values, from a trajectory."""

from dataclasses import KW_ONLY

from jax import Array

from jaxrl.core import Apply, Float, Network, Transition
from jaxrl.learners.advantages import Advantages
from jaxrl.objectives.critics import q_values


class QLambda(Advantages):
    """`Advantages` for a critic `obs -> [B, A]`, whose value of a state is that of its best action.

    `value_target` is then Peng's Q(lambda) return, `G_t = r_t + d_t ((1 - lam) max Q(s'_t) + lam G_{t+1})`
    (Peng and Williams 1996). An exploratory action does not cut the trace.
    """

    critic: Network
    _: KW_ONLY
    lam: Float = 0.65
    standardize: bool = False

    def _values(self, apply: Apply, batch: Transition) -> tuple[Array, Array]:
        flat = batch.flatten()
        now, later = (q_values(apply.frozen, self.critic, obs).mean(0).max(-1) for obs in (flat.obs, flat.next_obs))
        return now.reshape(batch.shape), later.reshape(batch.shape)

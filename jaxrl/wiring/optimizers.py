"""The optimizer that a recipe's keywords ask for."""

import functools
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from jaxrl.core import Float, Struct, Tree
from jaxrl.learners.soap import SOAP
from jaxrl.ops.norms import squared_norm
from jaxrl.wiring.groups import Common

_FLOOR = 0.05
"""The share of the learning rate that outlasts `decay_steps`, so that a run which is extended still learns."""


def optimizer(
    s: Common,
    *,
    rate_scale: Float = 1.0,
    momentum: float = 0.9,
    epsilon: float = 1e-8,
    then: optax.GradientTransformation | None = None,
) -> optax.GradientTransformation:
    """Returns the user's optimizer, or else Adam or SOAP with the clipping and decay that the keywords ask for.

    `epsilon` is Adam's epsilon. `then` is an optax transformation that is chained after Adam, and not after the user's
    optimizer.
    """
    if s.optimizer is not None:
        return s.optimizer
    rate = rate_scale * s.learning_rate
    plain = _Default.of(_Adam(rate, s.max_grad_norm, momentum, epsilon, s.decay_steps, s.halving_steps, s.soap))
    if then is None:
        return plain
    init = Partial(lambda first, params: optax.chain(first, then).init(params), plain)
    update = Partial(lambda first, *given, **extra: optax.chain(first, then).update(*given, **extra), plain)
    return optax.GradientTransformationExtraArgs(init, update)


class _Default(optax.GradientTransformationExtraArgs):
    """An `_Adam` as the pair of functions that optax expects."""

    @classmethod
    def of(cls, adam: "_Adam") -> "_Default":
        return cls(Partial(_Adam.init, adam), Partial(_Adam.update, adam))

    def for_ensembles(self, names: Collection[str]) -> "_Default":
        return self.of(self.init.args[0].replace(ensembles=tuple(names)))


class _Adam(Struct):
    """Adam or SOAP with its floats in fields, where a closure would make them constants of the compiled program.

    Its rate decays with environment steps, however many updates each of those brings.
    """

    learning_rate: Float
    max_grad_norm: Float | None
    momentum: Float
    epsilon: Float
    decay_steps: int
    halving_steps: int
    soap: bool
    ensembles: tuple[str, ...] = ()

    def init(self, params: Tree) -> optax.OptState:
        return self._chain().init(params)

    def update(
        self, grads: Tree, state: optax.OptState, params: Tree = None, *, step: Array | None = None, **_: Any
    ) -> tuple[Tree, optax.OptState]:
        return self._chain(step).update(grads, state, params)

    def _chain(self, step: Any = 0) -> optax.GradientTransformation:
        clip = optax.identity() if self.max_grad_norm is None else _clip(self.max_grad_norm)
        decay = optax.scale(self._share(step)) if self.decay_steps or self.halving_steps else optax.identity()
        rule: Any = functools.partial(SOAP, ensembles=self.ensembles) if self.soap else optax.adam
        return optax.chain(clip, rule(self.learning_rate, b1=self.momentum, eps=self.epsilon), decay)

    def _share(self, step: Any) -> Array:
        left = jnp.maximum(1 - step / float(self.decay_steps), _FLOOR) if self.decay_steps else jnp.ones(())
        return left / (1 + step / float(self.halving_steps)) if self.halving_steps else left


def _clip(limit: Float) -> optax.GradientTransformation:
    """`optax.clip_by_global_norm`, from the sums that `Minimize` takes anyway for its report."""

    def clipped(grads: Tree, params: Tree) -> Tree:
        norm = jnp.sqrt(sum(map(squared_norm, grads.values() if isinstance(grads, dict) else [grads])))
        scale = jnp.where(norm < limit, 1, limit / norm)
        return jax.tree.map(lambda x: x * scale.astype(x.dtype), grads)

    return optax.stateless(clipped)

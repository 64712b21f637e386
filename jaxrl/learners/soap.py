"""SOAP, an optimizer that runs Adam in the eigenbases of each layer's gradients."""

import math
from collections.abc import Collection
from dataclasses import KW_ONLY, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core import Float, Metrics, Struct, Tree
from jaxrl.learners.repeat import when_due
from jaxrl.objectives.checks import COUNT, NON_NEGATIVE, check_fields
from jaxrl.settings.rules import Rule

_MEMORY = 0.9
"""The share of a covariance that each refresh keeps."""
_DAMPING = 1e-7
"""Relative to a covariance's trace. It holds the directions in which there has been no gradient where they are."""
_FIRST_REFRESHES = 3
_DECAY = Rule("a number of at least 0 and below 1", lambda x: 0 <= x < 1, kind=float)


class _Side(NamedTuple):
    """For the rows or the columns of a matrix: the covariance of its gradients, and that covariance's eigenvectors."""

    covariance: Array
    basis: Array


class _State(NamedTuple):
    """Adam's moments are in the rotated coordinates. `sides` has a dict of `_Side` in place of each param."""

    adam: Any
    sides: Tree
    rate: optax.OptState


class SOAP(Struct):
    """SOAP (Vyas et al. 2024), an optax optimizer that often needs far fewer updates than Adam.

    For a weight matrix with the gradient `G`, it takes the step `A adam(A^T G B) B^T`, where `A` and `B` hold the
    eigenvectors of the running means of `G G^T` and `G^T G`. A convolution counts as a matrix with a column for each
    output channel, and a vector gets plain Adam.

    A square layer of width `n` costs `8 n^3` more operations per update, which is little where `n` is no larger than
    the batch. To save time, and unlike the paper, only the gradients at a refresh enter the running means, each at unit
    length. A refresh is one step of orthogonal iteration, and the first three updates have one too.

    The eigenvectors of nearly equal eigenvalues depend on rounding. So two runs that round differently, as on one
    device and on two, drift apart much sooner than under Adam. The same call on the same machine still repeats exactly.

    Attributes:
        learning_rate: A number or an optax schedule.
        b1: The decay of Adam's first moment.
        b2: The decay of its second moment.
        eps: Adam's epsilon.
        period: The updates between refreshes of the eigenvectors.
        max_size: A side of a matrix that is longer than this is not rotated.
        ensembles: The networks whose params have a leading axis of members. `Minimize` sets it.

    Examples:
        >>> optimizer, params = rl.SOAP(0.1), {"w": jnp.zeros((2, 2))}
        >>> grads, state = {"w": jnp.array([[1.0, 2.0], [3.0, 4.0]])}, optimizer.init(params)
        >>> step, state = optimizer.update(grads, state)
        >>> print(*(f"{x:.2f}" for x in step["w"].ravel()))  # The bases start as the identity, so this is Adam's step.
        -0.10 -0.10 -0.10 -0.10
    """

    learning_rate: Float | optax.Schedule
    _: KW_ONLY
    b1: Float = 0.9
    b2: Float = 0.99
    eps: Float = 1e-8
    period: int = 40
    max_size: int = 512
    ensembles: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        check_fields(self, b1=_DECAY, b2=_DECAY, eps=NON_NEGATIVE, period=COUNT, max_size=COUNT)
        if not callable(self.learning_rate):
            check_fields(self, learning_rate=NON_NEGATIVE)

    def for_ensembles(self, names: Collection[str]) -> Self:
        """The same optimizer, for params in which these networks are stacked."""
        return self.replace(ensembles=tuple(names))

    def init(self, params: Tree) -> _State:
        """The state, as in optax."""

        def sides(w: Array) -> dict[str, _Side]:
            *members, rows, columns = w.shape
            sizes = {"rows": rows, "columns": columns} if rows > 1 else {}
            eyes = {x: jnp.tile(jnp.eye(n, dtype=w.dtype), (*members, 1, 1)) for x, n in sizes.items() if self._fits(n)}
            return {x: _Side(jnp.zeros_like(eye), eye) for x, eye in eyes.items()}

        matrices = self._matrices(params)
        return _State(self._adam.init(matrices), jax.tree.map(sides, matrices), self._rate.init(params))

    def update(self, grads: Tree, state: _State, params: Tree = None, **_: Any) -> tuple[Tree, _State]:
        """The step to add to the params, and the next state."""
        matrices = self._matrices(grads)
        steps, adam = self._adam.update(jax.tree.map(_rotated, matrices, state.sides), state.adam)
        steps, rate = self._rate.update(steps, state.rate)
        steps = jax.tree.map(_unrotated, steps, state.sides)
        steps = jax.tree.map(lambda x, g: x.reshape(g.shape).astype(g.dtype), steps, grads)

        def refresh(held: tuple[Tree, Tree, Tree], _: Array) -> tuple[tuple[Tree, Tree, Tree], Metrics]:
            each = jax.tree.map(_refreshed, matrices, *held)
            mu, nu, sides = (jax.tree.map(lambda _, x, i=i: x[i], matrices, each) for i in range(3))
            return (mu, nu, sides), {}

        # Only now, since bases that had seen this gradient would concentrate it in a few coordinates.
        due = (adam.count % self.period == 0) | (adam.count <= _FIRST_REFRESHES)
        (mu, nu, sides), _ = when_due(due, refresh, (adam.mu, adam.nu, state.sides))
        return steps, _State(adam._replace(mu=mu, nu=nu), sides, rate)

    @property
    def _adam(self) -> Any:
        return optax.scale_by_adam(self.b1, self.b2, self.eps)

    @property
    def _rate(self) -> optax.GradientTransformation:
        return optax.scale_by_learning_rate(self.learning_rate)

    def _fits(self, size: int) -> bool:
        return 1 < size <= self.max_size

    def _matrices(self, tree: Tree) -> Tree:
        """Each leaf as `[rows, columns]`, after any axis of members, and in float32 at least. A vector is one row."""

        def matrix(path: tuple, x: Array) -> Array:
            start = int(bool(path) and getattr(path[0], "key", None) in self.ensembles)
            own = x.shape[start:] or (1,)
            x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
            return x.reshape(*x.shape[:start], math.prod(own[:-1]), own[-1])

        return jax.tree.map_with_path(matrix, tree)


def _rotated(x: Array, sides: dict[str, _Side]) -> Array:
    x = sides["rows"].basis.mT @ x if "rows" in sides else x
    return x @ sides["columns"].basis if "columns" in sides else x


def _unrotated(x: Array, sides: dict[str, _Side]) -> Array:
    return _rotated(x, {name: side._replace(basis=side.basis.mT) for name, side in sides.items()})


@jax.default_matmul_precision("highest")
def _refreshed(grad: Array, mu: Array, nu: Array, sides: dict[str, _Side]) -> tuple[Array, Array, dict[str, _Side]]:
    """New bases, and Adam's moments in them. The second moment turns as the variances of independent numbers would."""
    new = {name: _iterated(side, grad if name == "rows" else grad.mT) for name, side in sides.items()}
    turns = {name: side._replace(basis=side.basis.mT @ new[name].basis) for name, side in sides.items()}
    return _rotated(mu, turns), _rotated(nu, jax.tree.map(jnp.square, turns)), new


def _iterated(side: _Side, grad: Array) -> _Side:
    outer = grad @ grad.mT
    trace = jnp.trace(outer, axis1=-2, axis2=-1)[..., None, None]
    covariance = _MEMORY * side.covariance + (1 - _MEMORY) * outer / jnp.where(trace > 0, trace, 1)
    moved = covariance @ side.basis + _DAMPING * side.basis
    largest_first = jnp.argsort(-jnp.sum(side.basis * moved, -2), -1)
    return _Side(covariance, jnp.linalg.qr(jnp.take_along_axis(moved, largest_first[..., None, :], -1))[0])

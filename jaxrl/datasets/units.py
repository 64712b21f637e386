"""Tells whether recorded actions are in the environment's units, or scaled to lie between -1 and 1."""

import dataclasses

import jax
import numpy as np

from jaxrl.core import Range, Spaces, Tree
from jaxrl.datasets.columns import Columns, spelling
from jaxrl.errors import UsageError

_SIGNATURE = {"nextobservation", "done", "timeout"}
"""The names of Stable-Baselines3's buffers."""


@dataclasses.dataclass
class Units:
    """Follows the actions whose name states no units, over any number of tables."""

    name: str = ""
    rows: int = 0
    low: float = 0
    high: float = 0
    of_buffer: bool = False

    def own(self, action: Tree, columns: Columns, spaces: Spaces) -> Tree:
        """`action` in the environment's units."""
        name = columns["action"][0].name
        if spelling(name) == "scaledaction":
            return jax.tree.map(_unscaled, spaces.action, action)
        if spelling(name) != "unscaledaction":
            self.name, self.rows = name, self.rows + len(jax.tree.leaves(action)[0])
            self.of_buffer |= {spelling(x.name) for same in columns.values() for x in same} >= _SIGNATURE
            for leaf, x in zip(jax.tree.leaves(spaces.action), jax.tree.leaves(action), strict=True):
                if _is_scalable(leaf):
                    x = x[:, (leaf.low != -1) | (leaf.high != 1)]
                    self.low, self.high = min(self.low, x.min(initial=0)), max(self.high, x.max(initial=0))
        return action

    def require_clear(self) -> None:
        """Refuses actions that fill -1 to 1 and never leave it, although the bounds are others."""
        near, far = sorted((-self.low, self.high))
        if far <= 1.001 and (far > 0.5 if self.of_buffer else far > 0.9 and near > 0.5 and self.rows >= 20):
            raise UsageError(
                f"{self.name} lies between -1 and 1, which are not the environment's bounds. Name it scaled_actions if "
                "-1 and 1 stand for the bounds, as in a buffer of Stable-Baselines3, or unscaled_actions if it is in "
                "the environment's own units."
            )


def _is_scalable(leaf: Tree) -> bool:
    return isinstance(leaf, Range) and leaf.low.dtype.kind == "f" and bool(np.all(leaf.finite))


def _unscaled(leaf: Tree, x: np.ndarray) -> np.ndarray:
    return leaf.low + (x.astype(float) + 1) / 2 * (leaf.high.astype(float) - leaf.low) if _is_scalable(leaf) else x

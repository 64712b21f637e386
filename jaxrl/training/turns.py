"""Takes a number of turns that is known only when the program runs, so that no chunk size needs a compilation.

On a CPU the program loops. A GPU's host would have to read such a loop's condition back before each turn, so on an
accelerator the program is one turn, and the host queues its calls without waiting.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Tree
from jaxrl.cpu import platform


def calls(count: int) -> list[np.int32]:
    """For `count` turns, what to give `take` in each call of the program: that count, or each turn's index."""
    return [np.int32(count)] if platform.on_cpu() else list(np.arange(count, dtype=np.int32))


def take(
    turn: Callable[[Array, Tree], Tree], state: Tree, call: Array, halted: Callable[[Tree], Array] | None = None
) -> Tree:
    """The state after one call's share of `turn(index, state)`. Only a CPU's program can be halted."""
    if not platform.on_cpu():
        return turn(call, state)

    def unfinished(current: tuple[Array, Tree]) -> Array:
        return (current[0] < call) & jnp.logical_not(halted(current[1]) if halted else False)

    return jax.lax.while_loop(unfinished, lambda current: (current[0] + 1, turn(*current)), (jnp.int32(0), state))[1]

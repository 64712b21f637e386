"""Whether a function's result depends on its argument."""

from collections.abc import Callable

import jax
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.core.types import Tree


def depends(function: Callable[[Tree], Tree], example: Tree) -> bool:
    """Found by tracing it, without computing anything."""
    jaxpr = jax.make_jaxpr(lambda x: [y for y in jax.tree.leaves(function(x)) if isinstance(y, jax.Array)])(example)
    return any(dce_jaxpr(jaxpr.jaxpr, [True] * len(jaxpr.jaxpr.outvars))[1])

"""One decision for all the runs under a `vmap`, which would otherwise compute every branch of a conditional."""

from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

# With `custom_vmap`, each trace would hold a new rule, and no two would share a program.
_most = Primitive("most_across_runs")
_most.def_impl(lambda x: x)
_most.def_abstract_eval(lambda x: x)
mlir.register_lowering(_most, lambda _, x: [x])


def most(count: Array) -> Array:
    """`count` itself. Under `vmap` it is the largest of any run, and is not batched."""
    return _most.bind(count)


batching.primitive_batchers[_most] = lambda counts, axes: (most(counts[0].max(axes[0])), None)

"""Names for the plain containers that flow through the library."""

from typing import Any, TypeAlias

from jax import Array

Tree: TypeAlias = Any
"""An array, or dicts and tuples of arrays."""

Params: TypeAlias = dict[str, Tree]
"""Each network's parameters, by the network's name."""

State: TypeAlias = dict[str, Tree]
"""What changes without gradients and is needed to act: BatchNorm averages and running moments, by name."""

Metrics: TypeAlias = dict[str, Array]

Float: TypeAlias = float | Array
"""A hyper-parameter that may be traced."""

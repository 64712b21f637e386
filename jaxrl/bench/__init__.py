"""Times objectives and training loops on the device at hand."""

from jaxrl.bench.comparison import Comparison, compare
from jaxrl.bench.flops import matmul_flops
from jaxrl.bench.plans import objective, suite, training
from jaxrl.bench.result import Result, load
from jaxrl.names import public_names

__all__ = public_names(globals())

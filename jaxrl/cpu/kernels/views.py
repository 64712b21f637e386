"""Operations that only rearrange an array cost a kernel nothing, since it reads the original with other strides."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Literal

from jaxrl.cpu.kernels.nest import Access, dense, merge


class View(NamedTuple):
    """Elements of `base`, which is a variable or a literal."""

    base: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    def along(self, shape: Sequence[int], axes: Iterable[int]) -> "View":
        """Broadcast to `shape`, in which its own axes become `axes`."""
        strides = dict(zip(axes, self.strides, strict=False))
        return self._replace(shape=tuple(shape), strides=tuple(strides.get(axis, 0) for axis in range(len(shape))))

    def taking(self, axes: Sequence[int]) -> "View":
        """With these of its axes, in this order."""
        return self._replace(shape=tuple(self.shape[i] for i in axes), strides=tuple(self.strides[i] for i in axes))

    def squeezed(self) -> "View":
        return self.taking([axis for axis, size in enumerate(self.shape) if size > 1])

    def is_whole(self) -> bool:
        """Whether it is its base, but for axes of size 1."""
        return self.squeezed()[1:] == whole(self.base).squeezed()[1:]

    def access(self) -> Access:
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        first, last = (self.offset + sum(limit(0, x) for x in reach) for limit in (min, max))
        assert 0 <= first <= last < self.base.aval.size, f"A kernel would read outside its buffer: {self}"
        return Access(self.strides, self.offset, self.base.aval.dtype.name)


class Views(dict):
    """The view that each variable is. One that is not in it is its own base."""

    def of(self, x: Any) -> View:
        return self[x] if not isinstance(x, Literal) and x in self else whole(x)

    def add(self, equation: JaxprEqn) -> bool:
        """Returns whether its result is a view."""
        rule = _RULES.get(equation.primitive.name)
        if not rule or len(equation.invars) != 1 or not getattr(equation.outvars[0].aval, "size", 0):
            return False
        if view := rule(self.of(equation.invars[0]), equation.outvars[0].aval, **equation.params):
            strides = tuple(stride * (size > 1) for size, stride in zip(view.shape, view.strides, strict=True))
            self[equation.outvars[0]] = view._replace(strides=strides)
        return view is not None


def whole(x: Any) -> View:
    shape = getattr(x.aval, "shape", ())
    return View(x, shape, dense(shape))


def _reshape(x: View, result: Any, dimensions: Any = None, **_: Any) -> View | None:
    """It is a view if each new axis lies within one run of evenly spaced elements."""
    runs, strides, (left, stride) = merge(list(zip(x.shape, x.strides, strict=True))), [], (1, 0)
    for size in reversed(result.shape):
        if left == 1 < size:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return None if dimensions else x._replace(shape=result.shape, strides=tuple(reversed(strides)))


def _slice(x: View, result: Any, start_indices: Sequence[int], strides: Any, **_: Any) -> View:
    offset = x.offset + sum(start * stride for start, stride in zip(start_indices, x.strides, strict=True))
    steps = zip(strides or [1] * len(x.shape), x.strides, strict=True)
    return View(x.base, result.shape, tuple(step * stride for step, stride in steps), offset)


def _convert(x: View, result: Any, **_: Any) -> View | None:
    """A product that is given bfloat16 reads the float32 original, and rounds that itself."""
    return x if result.dtype == jnp.bfloat16 and x.base.aval.dtype == jnp.float32 else None


_RULES: dict[str, Any] = {
    "broadcast_in_dim": lambda x, result, broadcast_dimensions, **_: x.along(result.shape, broadcast_dimensions),
    "transpose": lambda x, result, permutation: x.taking(permutation),
    "squeeze": lambda x, result, **_: _reshape(x, result),
    "reshape": _reshape,
    "slice": _slice,
    "convert_element_type": _convert,
    "optimization_barrier": lambda x, result: x,
}

"""The base of objectives and learners: frozen dataclasses whose float fields are pytree leaves."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np

from jaxrl.core.apply import Composite
from jaxrl.core.spaces import Spaces
from jaxrl.text.reprs import call


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Struct:
    """Subclasses become frozen dataclasses and pytrees, with no decorator.

    Floats, arrays, other Structs, and tuples and `jax.tree_util.Partial`s of those are traced: they vmap,
    differentiate and change without recompiling. Networks, ints, strings and other functions are static. Lists are
    stored as tuples, and an int given for a field annotated as a float is stored as a float. A float that fixes a shape
    is declared with `dataclasses.field(metadata={"static": True})`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        # The inherited pair freezes the class too, and lets a subclass repeat the dataclass decorator.
        del cls.__setattr__, cls.__delattr__
        assign_fields = cls.__init__

        @functools.wraps(assign_fields)
        def init(self: Struct, *args: Any, **kwargs: Any) -> None:
            assign_fields(self, *args, **kwargs)
            _settle(self)
            self._settled()

        cls.__init__ = init  # type: ignore[method-assign, assignment]
        jax.tree_util.register_pytree_with_keys(cls, _flatten, functools.partial(_unflatten, cls))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def _settled(self) -> None:
        """Runs after construction, even where a subclass defines its own `__post_init__`."""

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(f"{type(self).__name__} is frozen; use .replace({name}=...).")

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(f"{type(self).__name__} is frozen.")

    def __repr__(self) -> str:
        values = {field: getattr(self, field.name) for field in dataclasses.fields(self) if field.repr}
        shown = {field.name: x for field, x in values.items() if not isinstance(x, Spaces)}
        return call(type(self).__name__, **shown)


def parts(value: Any) -> Iterator[Any]:
    """`value`, and whatever the Structs, composites and tuples in it hold, at any depth."""
    yield value
    if isinstance(value, Struct):
        value = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    elif isinstance(value, Composite):
        value = value.parts
    for inner in value if type(value) is tuple else ():
        yield from parts(inner)


def _is_traced(value: Any) -> bool:
    if isinstance(value, jax.tree_util.Partial):
        return not value.keywords and _is_traced(value.args)
    if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_fields")):
        return bool(value) and all(map(_is_traced, value))
    return isinstance(value, float | np.floating | np.ndarray | jax.Array | Struct)


def _settle(struct: Struct) -> None:
    values = vars(struct)
    for field in dataclasses.fields(struct):
        value = values[field.name]
        if isinstance(value, list):
            values[field.name] = tuple(value)
        elif type(value) is int and re.search(r"\b[Ff]loat\b", str(field.type)):
            values[field.name] = float(value)
    # Decided once: JAX rebuilds pytrees around placeholders (None, ints), which must flatten the same way.
    dynamic = (field.name for field in dataclasses.fields(struct) if not field.metadata.get("static"))
    values["_traced"] = tuple(name for name in dynamic if _is_traced(values[name]))


def _flatten(struct: Struct) -> tuple[list[tuple[Any, Any]], Any]:
    values = vars(struct)
    traced = values["_traced"]
    static = tuple((f.name, values[f.name]) for f in dataclasses.fields(struct) if f.name not in traced)
    return [(jax.tree_util.GetAttrKey(name), values[name]) for name in traced], (traced, static)


def _unflatten(cls: type[Struct], layout: Any, children: Any) -> Struct:
    traced, static = layout
    struct = object.__new__(cls)
    vars(struct).update(static, _traced=traced, **dict(zip(traced, children, strict=True)))
    return struct

import dataclasses

import jax
import numpy as np
import pytest

from jaxrl.core.struct import Struct


class Example(Struct):
    rate: float = 0.5
    count: int = 3
    inner: Struct | None = None
    widths: tuple = ()
    share: float = dataclasses.field(default=0.25, metadata={"static": True})


def test_floats_are_leaves_and_the_rest_is_static():
    example = Example(1, inner=Example(2.0), widths=[8, 8])
    assert [(x, type(x)) for x in jax.tree.leaves(example)] == [(1.0, float), (2.0, float)]
    assert example.widths == (8, 8)
    structure = jax.tree.structure(example)
    assert jax.tree.structure(example.replace(rate=0.1)) == structure
    assert jax.tree.structure(example.replace(count=4)) != structure
    assert jax.tree.structure(example.replace(share=0.5)) != structure


def test_it_vmaps_and_differentiates():
    grads = jax.jit(jax.vmap(jax.grad(lambda x: x.rate**x.count)))(Example(np.array([1.0, 2.0])))
    assert (grads.rate.tolist(), grads.count) == ([3, 12], 3)


def test_it_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError, match=r"replace\(rate="):
        Example().rate = 1.0

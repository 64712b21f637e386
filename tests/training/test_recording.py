import jax
import jax.numpy as jnp
import numpy as np

import jaxrl as rl
from jaxrl.training.recording import record


def advance(time, x):
    obs = {"narrow": jnp.stack([x, -x], 1).reshape(3, 1, 2), "wide": jnp.tile(x[:, None], 65), "none": jnp.ones((3, 0))}
    extras = {"byte": (x > 0).astype(jnp.uint8), "half": x.astype(jnp.bfloat16), "shared": time}
    return time + 1, rl.Transition(obs, jnp.arange(3) - time, x, obs, x > 0, x < 0, extras)


XS = np.array([[np.nan, -0.0, 1e-42], [np.inf, -2.5, 3.0]], np.float32)


def test_it_stores_the_bits_that_scan_does():
    found, expected = (jax.jit(lambda xs, scan=scan: scan(advance, 0, xs))(XS) for scan in (record, jax.lax.scan))
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for x, y in zip(*map(jax.tree.leaves, jax.device_get((found, expected))), strict=True):
        assert (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes())


def test_the_narrow_fields_share_one_write():
    traced = jax.make_jaxpr(lambda xs: record(advance, 0, xs))(XS)
    (scan,) = (x for x in traced.eqns if x.primitive.name == "scan")
    assert [x.aval.shape for x in scan.outvars if x.aval.dtype in (jnp.int32, bool)] == [(), (2, 3, 8), (2,)]

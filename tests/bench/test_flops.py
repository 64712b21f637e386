import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from jaxrl.bench.flops import matmul_flops

X, W = jax.ShapeDtypeStruct((8, 5), jnp.float32), jax.ShapeDtypeStruct((5, 5), jnp.float32)
ONE = 2 * 8 * 5 * 5


def scanned(x, w, turns=7):
    return lax.scan(lambda x, _: (x @ w, None), x, length=turns)[0]


def sharded(x, w):
    mesh, rows = Mesh(np.array(jax.devices("cpu")[:2]), ("rows",)), PartitionSpec("rows")
    return jax.shard_map(jnp.matmul, mesh=mesh, in_specs=(rows, PartitionSpec()), out_specs=rows)(x, w)


@pytest.mark.parametrize(
    ("function", "matmuls"),
    [
        (lambda x, w: jnp.tanh(x), 0),
        (jnp.matmul, 1),
        (lambda x, w: jax.nn.relu(jax.jit(jnp.matmul)(x, w)), 1),
        (lambda x, w: jax.vmap(jnp.matmul, (None, 0))(x, jnp.stack([w] * 3)), 3),
        (lambda x, w: jnp.einsum("mbi,mij->mbj", jnp.stack([x] * 3), jnp.stack([w] * 3)), 3),
        (jax.grad(lambda x, w: jnp.tanh(x @ w).sum(), 1), 2),
        (jax.grad(lambda x, w: jnp.tanh(x @ w).sum(), (0, 1)), 3),
        (lambda x, w: jax.jit(lambda: (x @ w, x @ w.T))()[0], 1),
        (scanned, 7),
        (lambda x, w: lax.fori_loop(0, 3, lambda _, x: scanned(x, w), x), 21),
        (lambda x, w: lax.while_loop(lambda x: x.sum() > 0, lambda x: scanned(x, w, 2), x), 2),
        (lambda x, w: lax.cond(x.sum() > 0, jnp.matmul, scanned, x, w), 7),
        (sharded, 1),
    ],
)
def test_worked_counts(function, matmuls):
    assert matmul_flops(function, X, W) == matmuls * ONE


def test_each_gradient_of_a_strided_convolution_costs_what_it_does():
    def loss(images, kernel):
        return jnp.tanh(lax.conv(images, kernel, (2, 2), "SAME")).sum()

    images, kernel = np.zeros((2, 3, 8, 8), np.float32), np.zeros((6, 3, 4, 4), np.float32)
    forward = 2 * (2 * 6 * 4 * 4) * (3 * 4 * 4)
    assert matmul_flops(loss, images, kernel) == forward
    assert matmul_flops(jax.grad(loss, (0, 1)), images, kernel) == 3 * forward

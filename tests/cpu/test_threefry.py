"""The CPU's one-kernel hash against JAX's own."""

import subprocess
import sys

# In a new process, since the suite has the rule on throughout.
SCRIPT = """
import jax, numpy as np
from jaxrl.cpu import threefry

def draws(seed):
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), 2**31 + 5), (2, 3))
    bits = jax.vmap(jax.vmap(lambda key: jax.random.bits(key, (7, 1, 2))))(keys)
    return jax.random.key_data(keys), bits, jax.random.bits(keys[0, 0]), jax.random.bits(keys[0, 0], (0, 2))

def lowered():
    jax.clear_caches()
    return jax.jit(draws).lower(np.uint32(0))

for partitionable in (True, False):
    with jax.threefry_partitionable(partitionable):
        with threefry.as_one_kernel():
            with threefry.as_one_kernel():
                pass
            ours = lowered()
        theirs = lowered()
        assert "stablehlo.map" in ours.as_text(), "Update unpublished.lowering. Until then, compiling is slower."
        assert "while" not in ours.as_text() and "stablehlo.map" not in theirs.as_text()
        seed = np.uint32(2**32 - 3)
        jax.tree.map(np.testing.assert_array_equal, ours.compile()(seed), theirs.compile()(seed))
print("same")
"""


def test_it_gives_the_same_bits_without_a_loop_and_leaves_jax_as_it_was(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout == "same\n", done.stderr

import errno
import os
import subprocess
import sys
import zlib

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy

from jaxrl.core.learner import TrainState
from jaxrl.core.transition import Transition
from jaxrl.errors import UsageError
from jaxrl.runs import checkpoint
from jaxrl.runs.checkpoint import Checkpoint, DamagedCheckpoint, save
from tests.runs.faults import change_byte, contents, full_disk

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.safetensors"


def assert_identical(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if jnp.issubdtype(a.dtype, jax.dtypes.prng_key):
            a, b = jax.random.key_data(a), jax.random.key_data(b)
        assert np.asarray(a).tobytes() == np.asarray(b).tobytes()


@pytest.mark.parametrize("block_bytes", [2**24, 40])
def test_awkward_arrays_come_back_identical(path, monkeypatch, block_bytes):
    monkeypatch.setattr(checkpoint, "_BLOCK_BYTES", block_bytes)
    tree = {
        "transposed": GRID.T,
        "strided": GRID[::-1, ::2],
        "broadcast": np.broadcast_to(np.uint8(7), (3, 5)),
        "keys": (jax.random.key(3), jax.random.split(jax.random.key(4, impl="rbg"), 3), jax.random.PRNGKey(5)),
        "bfloat16": jnp.asarray(GRID.astype(jnp.bfloat16)),
        "int64": np.array([2**62 + 1, -1]),
        "float64": np.float64(1 / 3),
        "special": np.array([np.nan, -np.inf, -0.0], np.float32),
        "zero_d": np.array(True),
        "empty": (np.zeros((0, 3), np.int32), np.zeros((3, 0), np.float32), None, {}),
    }
    save(path, tree, {})
    restored = Checkpoint(path).restore(tree)
    assert_identical(restored, tree)
    assert {name for name, x in restored.items() if isinstance(x, np.ndarray)} == {"int64", "float64"}


def test_python_numbers_and_big_endian_arrays_keep_their_values(path):
    save(path, {"count": 2**40, "swapped": GRID.astype(">f4")}, {})
    restored = Checkpoint(path).restore({"count": 0, "swapped": GRID})
    assert_identical(restored, {"count": np.array(2**40), "swapped": GRID})


def test_training_state_has_stable_names_and_restores_from_shapes(path):
    params = {"policy": {"mlp/linear": {"w": GRID}}}
    slots = {
        "adam": (optax.ScaleByAdamState(np.int32(2), params, params), optax.EmptyState()),
        "replay": Transition(*GRID[0], extras={"key": jax.random.key(1)}),
    }
    tree = {"train_state": TrainState(params, {}, slots, np.uint32(9)), "noise": distrax.Normal(GRID, GRID + 1)}
    save(path, tree, {})
    assert_identical(Checkpoint(path).restore(jax.eval_shape(lambda tree: tree, tree)), tree)
    assert_identical(Checkpoint(path).restore(params, "train_state/params"), params)
    assert_identical(Checkpoint(path).restore(np.uint32(0), "train_state/step"), np.uint32(9))

    foreign_reader = safetensors.numpy.load_file(path)
    assert_identical(foreign_reader["train_state/params/policy/mlp.linear/w"], GRID)
    assert foreign_reader["train_state/slots/adam/0/count"] == 2
    assert foreign_reader["train_state/slots/replay/reward"] == 2


def test_names_never_collide(path):
    labels = ["a/b", "a.b", "a%2Eb", "a%252Eb", "é b", ""]
    flat = {label: np.array(i) for i, label in enumerate(labels)}
    tree = {"env": flat, "env/a": np.array(7), "envy": {"a": {"b/c": np.array(8)}, "a/b": {"c": np.array(9)}}}
    save(path, tree, {})
    assert_identical(Checkpoint(path).restore(tree), tree)
    assert_identical(Checkpoint(path).arrays("env"), flat)
    assert Checkpoint(path).arrays("absent") == {}


def test_info_comes_back(path):
    save(path, {}, {"rng": 2**127, "best": -np.inf, "mean": np.float32(0.5), "note": '"é"\n', "sizes": (1, 2)})
    assert Checkpoint(path).info == {"rng": 2**127, "best": -np.inf, "mean": 0.5, "note": '"é"\n', "sizes": [1, 2]}


@pytest.mark.parametrize(
    ("tree", "info", "message"),
    [({"name": "text"}, {}, "'name'"), ({"__metadata__": GRID}, {}, "already taken"), ({}, {"f": len}, "in info")],
)
def test_what_cannot_be_saved_is_refused_before_writing(path, tree, info, message):
    with pytest.raises(UsageError, match=message):
        save(path, tree, info)
    assert contents(path.parent) == {}


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"w": GRID[:, :3]}, r"'net/w' as float32\[4, 6\], where float32\[4, 3\]"),
        ({"w": GRID.astype(np.int32)}, r"'net/w' as float32\[4, 6\], where int32\[4, 6\]"),
        ({"w": GRID, "b": GRID}, "no array 'net/b'"),
        ({}, "'net/w' that was not expected"),
    ],
)
def test_another_network_is_refused_by_leaf(path, template, message):
    save(path, {"net": {"w": GRID}}, {})
    with pytest.raises(UsageError, match=message) as error:
        Checkpoint(path).restore(template, "net")
    assert error.type is UsageError


def test_another_kind_of_key_is_refused(path):
    save(path, {"key": jax.random.key(0)}, {})
    for other in (jax.random.key(0, impl="rbg"), jax.random.PRNGKey(0)):
        with pytest.raises(UsageError, match="'key' as key<fry>"):
            Checkpoint(path).restore({"key": other})


def test_every_changed_byte_and_every_cut_is_noticed(path):
    save(path, {"w": GRID[0]}, {"step": 1})
    whole = path.read_bytes()
    variants = [whole[:end] for end in range(len(whole))] + [whole + b"\0"]
    for bits in (0x01, 0x03, 0x20, 0x80):  # The first two make the version 3 and 1. The third changes case.
        variants += [whole[:i] + bytes([whole[i] ^ bits]) + whole[i + 1 :] for i in range(len(whole))]
    for number, variant in enumerate(variants):
        damaged = path.with_name(f"{number}.safetensors")
        damaged.write_bytes(variant)
        with pytest.raises(DamagedCheckpoint, match=damaged.name):
            Checkpoint(damaged)


def test_the_checksum_is_as_documented(path):
    save(path, {"w": GRID}, {})
    data = path.read_bytes()
    assert int(data[58:66], 16) == zlib.crc32(data[:58] + b"00000000" + data[66:])
    change_byte(path, -1)
    with pytest.raises(DamagedCheckpoint):
        Checkpoint(path)


def test_a_newer_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 3)
        save(path, {"w": GRID}, {})
    other_layout = path.with_name("other.safetensors")
    safetensors.numpy.save_file({"w": GRID}, other_layout, {"format_version": "3"})
    for newer in (path, other_layout):
        with pytest.raises(UsageError, match=r"version 3.*Upgrade") as error:
            Checkpoint(newer)
        assert error.type is UsageError


def test_a_missing_file_is_named(path):
    with pytest.raises(UsageError, match=path.name):
        Checkpoint(path)


def test_a_full_disk_leaves_the_old_file_and_no_litter(path):
    save(path, {"w": GRID}, {})
    before = contents(path.parent)
    with pytest.raises(OSError, match=f"Could not write .*{path.name}") as error, full_disk(10_000):
        save(path, {"w": np.ones(10_000)}, {})
    assert error.value.errno == errno.EFBIG
    assert contents(path.parent) == before


@pytest.mark.skipif(os.name == "nt", reason="POSIX file semantics")
def test_permissions_are_ordinary_and_a_pruned_file_stays_readable(path):
    save(path, {"w": GRID}, {})
    plain = path.with_name("plain")
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    opened = Checkpoint(path)
    path.unlink()
    assert_identical(opened.arrays(), {"w": GRID})


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_saved_and_restored_arrays_can_be_donated(path, dtype):
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    array = step(np.zeros(4096, dtype))
    save(path, array, {})
    opened = Checkpoint(path)
    restored = opened.restore(array)
    address = array.unsafe_buffer_pointer()
    assert step(array).unsafe_buffer_pointer() == address
    assert array.is_deleted()
    np.testing.assert_array_equal(step(restored), np.full(4096, 2, dtype))
    np.testing.assert_array_equal(opened.restore(restored), np.ones(4096, dtype))


MEMORY = """
import re, sys, pathlib, jax, jax.numpy as jnp
from jaxrl.runs.checkpoint import Checkpoint, save

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])

template = jax.ShapeDtypeStruct((int(sys.argv[2]), 250), jnp.float32)
buffer = jnp.ones(template.shape).block_until_ready()
held = peak()
save(sys.argv[1], buffer, {})
saved = peak()
buffer.delete()
buffer = Checkpoint(sys.argv[1]).restore(template)
print((saved - held) / buffer.nbytes, (peak() - held) / buffer.nbytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_a_large_buffer_is_not_copied_by_saving_or_restoring(path):
    command = [sys.executable, "-c", MEMORY, path, "300000"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    saving, restoring = map(float, subprocess.check_output(command, env=environment).split())
    path.unlink()
    assert saving < 0.1
    assert restoring < 0.5


def test_priorities_come_back_whatever_ring_is_beside_them(path):
    slot = {"ring": {"head": jnp.int32(3)}, "priorities": {"nodes": jnp.arange(4.0)}, "highest": jnp.float32(2)}
    save(path, {"replay": slot}, {})
    assert_identical(Checkpoint(path).restore(slot, "replay"), slot)

import jax
import numpy as np
import pytest

from jaxrl import UsageError
from jaxrl.memory import EpisodeMemory


def rows(memory):
    return [list(row[real]) for row, real in zip(np.asarray(memory.data["x"]), np.asarray(memory.mask), strict=True)]


@pytest.fixture(scope="module")
def memory():
    memory, _ = EpisodeMemory.empty({"x": 0}, 3, 2).append({"x": np.array([1, 2, 3])})
    return memory.append({"x": np.array([5, 4])}, [2, 0])[0]


def test_append_read_replace_and_clear(memory):
    assert rows(memory) == [[1, 4], [2], [3, 5]]
    assert rows(memory.read([2, 1])) == [[3, 5], [2]]
    replaced, error = jax.jit(EpisodeMemory.replace)(memory, {"x": np.array([[7, 9]])}, np.array([1]), np.array([2]))
    assert (rows(replaced), bool(error)) == ([[1, 4], [2], [7]], False)
    assert rows(memory.clear([0, 1])[0].append({"x": np.array([8, 9])}, [0, 1])[0]) == [[8], [9], [3, 5]]


TWO = {"x": np.array([8, 9])}


@pytest.mark.parametrize(
    ("write", "chosen", "message"),
    [
        (lambda memory, chosen: memory.append(TWO, chosen), [1, 0], "full"),
        (lambda memory, chosen: memory.append(TWO, chosen), [1, 1], "distinct"),
        (lambda memory, chosen: memory.append(TWO, chosen), [1, 3], "0 to 2"),
        (lambda memory, chosen: memory.clear(chosen), [-1, 0], "0 to 2"),
        (lambda memory, chosen: memory.replace({"x": np.eye(2, dtype=int)}, [1, 3], chosen), [0, 1], "Lengths"),
    ],
)
def test_a_bad_write_raises_or_under_jit_changes_nothing(memory, write, chosen, message):
    with pytest.raises(UsageError, match=message):
        write(memory, chosen)
    after, error = jax.jit(write)(memory, np.array(chosen))
    assert error
    jax.tree.map(np.testing.assert_array_equal, after, memory)

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.limits import size_in_bytes
from jaxrl.memory import EpisodeRing
from tests.memory.model import episodes, stream

ROWS, WIDTH, KEY = 9, 3, jax.random.key(0)
add = jax.jit(EpisodeRing.add)


@jax.jit
def contents(ring):
    rows = jnp.arange(ring.capacity)
    return ring.is_step(rows), ring.window(rows, 4, before=2), ring.extent(rows), ring.size


@jax.jit
def draws(ring):
    return [ring.read(ring.sample(KEY, 20_000, first=first)).reward for first in (1, 5)]


def filled(trajectory, chunk):
    ring = EpisodeRing.empty(trajectory, ROWS * WIDTH + 1)
    for t in range(0, trajectory.shape[0], chunk):
        ring = add(ring, trajectory[t : t + chunk])
    return ring


@pytest.mark.parametrize("seed", range(24))
def test_every_window_is_the_models(seed):
    trajectory = stream(seed, 4 * (1 + seed % 8), WIDTH, ending=[0.0, 0.3, 1.5][seed % 3])
    is_step, windows, extents, size = jax.device_get(contents(filled(trajectory, 4 if seed % 2 else 1)))
    held = {step.reward: (steps, i) for steps, _ in episodes(trajectory, ROWS) for i, step in enumerate(steps)}
    assert sorted(windows.reward[2, is_step]) == sorted(held)
    assert size == len(held)
    for row in np.flatnonzero(is_step):
        steps, index = held[windows.reward[2, row]]
        assert (extents[0][row], extents[1][row]) == (index, len(steps) - 1 - index)
        for t, wanted in enumerate(range(index - 2, index + 4)):
            expected = steps[min(max(wanted, 0), len(steps) - 1)].with_extras(mask=0 <= wanted < len(steps))
            assert jax.tree.leaves(windows[t, row]) == jax.tree.leaves(expected)


@pytest.mark.parametrize("seed", range(6))
def test_steps_are_drawn_evenly_and_first_steps_as_often_as_asked(seed):
    trajectory = stream(seed, 4 + 8 * seed, WIDTH, ending=0.4)
    for drawn, first in zip(jax.device_get(draws(filled(trajectory, 4))), (1, 5), strict=True):
        held = episodes(trajectory, ROWS)
        weights = {x.reward: first if whole and not i else 1 for steps, whole in held for i, x in enumerate(steps)}
        counts, total = collections.Counter(drawn), sum(weights.values())
        assert counts.keys() == weights.keys()
        assert all(abs(counts[x] - (mean := len(drawn) * w / total)) < 4.5 * mean**0.5 for x, w in weights.items())


def test_a_frame_is_held_once_and_the_cost_does_not_grow_with_the_capacity():
    frames, flags = np.zeros((1, 2, 32, 32), np.uint8), np.zeros((1, 2), bool)
    step = rl.Transition(frames, flags.astype(np.int32), flags.astype(np.float32), frames, flags, flags)

    def use(ring, step):
        ring = ring.add(step)
        return ring, ring.window(ring.sample(KEY, 4, first=3), 3, before=2)

    ring = jax.eval_shape(lambda: EpisodeRing.empty(step, 10**6))
    assert size_in_bytes(ring) < 1.03 * 1024 * 10**6
    # Less than any one table, so none is copied or swept.
    assert jax.jit(use, donate_argnums=0).lower(ring, step).compile().memory_analysis().temp_size_in_bytes < 10**5


def test_too_small_a_capacity_is_refused():
    with pytest.raises(rl.UsageError, match="3 environments need a capacity of 6; got 5"):
        EpisodeRing.empty(stream(0, 1, 3), 5)

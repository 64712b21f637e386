"""Replay with `share_frames`, against the same stream stored plainly."""

import jax
import numpy as np
import pytest

from jaxrl.core.learner import Learner, TrainState
from jaxrl.core.summaries import Aux
from jaxrl.core.transition import Transition
from jaxrl.errors import UsageError
from jaxrl.learners.replay import Replay
from jaxrl.limits import size_in_bytes
from tests.objectives.tables import KEY


class Keep(Learner):
    """Keeps the last sample."""

    def init(self, train_state, batch):
        return train_state.with_new_slot("sample", batch)

    def update(self, train_state, batch, key):
        return train_state.with_slot("sample", batch), Aux(per_sample={"td_error": 1.0 + batch.action % 2})


def stream(steps, envs, *, ending=0.15, masking=0.1, side=2):
    """`[steps, envs]`, where every frame is different and the action numbers the step."""
    rng, shape = np.random.default_rng(0), (steps, envs)
    frames = rng.integers(256, size=(2, *shape, side, side), dtype=np.uint8)
    terminated, truncated = rng.random((2, *shape)) < ending / 2
    restarts = terminated | truncated | (rng.random(shape) < masking)  # Some come with no flag, as after a resume.
    obs = np.where(np.roll(restarts, 1, 0)[..., None, None], frames[0], np.roll(frames[1], 1, 0))
    obs, next_obs = ({"image": x, "vector": x[..., 0].astype(np.float32)} for x in (obs, frames[1]))
    number, mask = np.arange(steps * envs, dtype=np.int32).reshape(shape), rng.random(shape) >= masking
    return Transition(obs, number, np.ones(shape, np.float32), next_obs, terminated, truncated, {"mask": mask})


def feed(data, length, span=1, **options):
    """The final replay slot, and the sample drawn after each batch of `length` steps."""
    learner = Replay(Keep(), batch_size=64, span=span, **options)

    def step(train_state, batch):
        train_state, _ = learner.update(train_state, batch, jax.random.fold_in(KEY, batch.action[0, 0]))
        return train_state, (train_state.slots["sample"], train_state.slots["replay"]["ring"].size)

    batches = jax.tree.map(lambda x: x.reshape(-1, length, *x.shape[1:]), data)
    run = jax.jit(lambda batches: jax.lax.scan(step, learner.init(TrainState({}), batches[0]), batches))
    train_state, (samples, sizes) = jax.device_get(run(batches))
    return train_state.slots["replay"], samples[sizes > 0]


@pytest.mark.parametrize(
    "envs, length, span, capacity, prioritized",
    [(1, 1, 1, 7, False), (3, 1, 3, 20, True), (4, 6, 2, 5, False)],
    ids=["plain", "n-step and prioritized", "a batch larger than the buffer"],
)
def test_every_sample_is_a_true_recent_transition(envs, length, span, capacity, prioritized):
    data = stream(120, envs)
    _, samples = feed(data, length, span, capacity=capacity, share_frames=True, prioritized=prioritized)
    flat, rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), data.unmasked()), capacity + 2 * envs * (span + 1)
    first, steps = samples.action, samples.extras.get("steps", 1)
    last = flat[first + envs * (steps - 1)]
    truth = flat[first].replace(next_obs=last.next_obs, terminated=last.terminated, truncated=last.truncated)
    jax.tree.map(np.testing.assert_array_equal, samples.replace(reward=truth.reward, extras={}), truth)
    np.testing.assert_allclose(samples.reward, (1 - 0.99**steps) / 0.01 + 0 * first, rtol=1e-4)
    assert np.asarray(data.mask).ravel()[first].all() and np.max(steps) == span
    assert (np.ptp(first, axis=1) < 2 * rows).all() and first[-1].max() >= data.reward.size - envs
    assert samples.terminated.any() and samples.truncated.any()


def test_only_the_start_of_an_episode_takes_extra_rows_and_sampling_is_uniform():
    data, span = stream(20, 2, ending=0, masking=0), 3
    slot, _ = feed(data, 1, span, capacity=100, share_frames=True)
    transitions = 2 * 20
    assert slot["ring"].size == transitions and slot["ring"].sizes.sum() == transitions + 2
    np.testing.assert_allclose(shares(slot["ring"]), np.full(transitions, 1 / transitions), rtol=0.05)


def test_sampling_is_uniform_in_a_full_ring_of_short_episodes():
    ring = feed(stream(50, 3, ending=0.4), 1, capacity=23, share_frames=True)[0]["ring"]
    held = int(ring.size)
    assert held < 0.8 * ring.capacity
    np.testing.assert_allclose(shares(ring), np.full(held, 1 / held), rtol=0.05)


def shares(ring):
    """How often each transition is drawn. Its action is its number."""
    drawn = jax.jit(lambda ring: ring.read(ring.sample(KEY, 200_000)).action)(ring)
    return np.unique(drawn, return_counts=True)[1] / len(drawn)


def test_a_transition_costs_one_frame_and_a_step_copies_no_buffer():
    batch, replay = stream(1, 4, side=32), Replay(Keep(), capacity=10_000, batch_size=8, share_frames=True)
    batch = batch.replace(obs=batch.obs["image"], next_obs=batch.next_obs["image"])
    shapes = jax.eval_shape(replay.init, TrainState({}), batch)
    size = size_in_bytes(shapes.slots["replay"])
    assert 1 < size / (10_000 * 32 * 32) < 1.05
    step = jax.jit(replay.update, donate_argnums=0).lower(shapes, batch, KEY).compile()
    assert step.memory_analysis().temp_size_in_bytes < size / 10


def test_a_batch_without_a_time_axis_is_refused():
    with pytest.raises(UsageError, match=r"\[T, B\]"):
        Replay(Keep(), capacity=4, share_frames=True).init(TrainState({}), stream(2, 2).flatten())

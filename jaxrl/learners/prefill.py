"""Gives a learner's replay and running moments a data set, with no gradient step."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Learner, TrainState, Transition, parts
from jaxrl.learners.compose import Chain
from jaxrl.learners.episode_replay import EpisodeReplay
from jaxrl.learners.replay import Replay
from jaxrl.learners.windows import NStep

_BLOCK = 1024
"""About how many transitions pass at once, which bounds the memory for images."""


def prefill(learner: Learner, train_state: TrainState, data: Transition, width: int) -> TrainState:
    """The state after the `[N]` transitions have come in as `width` environments' worth. The clock stays.

    A row that the next does not continue must be flagged as an end, as `read_data` leaves it.
    """
    passive, size, data = learner.only_storing() or Chain(), data.shape[0], jax.tree.map(jnp.asarray, data)
    rows, cuts = max(min(size, _BLOCK) // width, 1), jnp.minimum(-(-size // width) * jnp.arange(width + 1), size)
    if replay := keeping_replay(learner):
        opens = jnp.append(True, data.ended[:-1])
        next_start = jax.lax.cummin(jnp.where(opens, jnp.arange(size), size), reverse=True)
        cuts = jnp.append(next_start, size)[cuts]  # Each episode stays whole.
        episodes = jnp.diff(jnp.cumulative_sum(opens, include_initial=True)[cuts])
        train_state = replay.with_room_for(train_state, jnp.diff(cuts) + episodes)
    # Padding follows the data, to push out the transitions that an NStep still holds.
    lengths, padding = jnp.diff(cuts), sum(x.steps for x in parts(passive) if isinstance(x, NStep))

    def turn(block: Array, train_state: TrainState) -> TrainState:
        time = block * rows + jnp.arange(rows)[:, None]
        batch = data[jnp.minimum(cuts[:-1] + time, size - 1)]
        batch = batch.replace(truncated=batch.truncated | (~batch.terminated & (time >= lengths - 1)))
        return passive.update(train_state, batch.with_extras(mask=time < lengths), jax.random.key(0))[0]

    return jax.lax.fori_loop(0, -(-(jnp.max(lengths) + padding) // rows), turn, train_state)


def keeping_replay(learner: Learner) -> EpisodeReplay | None:
    """The replay that `prefill` reaches, if it never overwrites the data."""
    replay = filled_replay(learner)
    return replay if isinstance(replay, EpisodeReplay) and replay.data_fraction is not None else None


def filled_replay(learner: Learner) -> Replay | None:
    """The replay that `prefill` reaches, if there is one."""
    return next((x for x in parts(learner.only_storing()) if isinstance(x, Replay)), None)

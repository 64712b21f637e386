"""Gives a learner's replay and running moments a data set, with no gradient step."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.learner import Learner, TrainState
from jaxrl.core.struct import parts
from jaxrl.core.transition import Transition
from jaxrl.learners.compose import Chain
from jaxrl.learners.replay import Replay
from jaxrl.learners.windows import NStep

_BLOCK = 1024
"""About how many transitions pass at once, which bounds the memory for images."""


def prefill(learner: Learner, train_state: TrainState, data: Transition, width: int) -> TrainState:
    """The state after the `[N]` transitions have come in as `width` environments' worth. The clock stays."""
    passive, size, data = learner.only_storing() or Chain(), data.shape[0], jax.tree.map(jnp.asarray, data)
    length, rows = -(-size // width), max(min(size, _BLOCK) // width, 1)
    # Padding follows the data, to push out the transitions that an NStep still holds.
    blocks = -(-(length + sum(x.steps for x in parts(passive) if isinstance(x, NStep))) // rows)

    def turn(block: Array, train_state: TrainState) -> TrainState:
        time = block * rows + jnp.arange(rows)[:, None]
        index = time + length * jnp.arange(width)
        batch, real = data[jnp.minimum(index, size - 1)], (time < length) & (index < size)
        batch = batch.replace(truncated=batch.truncated | (~batch.terminated & (time >= length - 1)))
        return passive.update(train_state, batch.with_extras(mask=real), jax.random.key(0))[0]

    return jax.lax.fori_loop(0, blocks, turn, train_state)


def filled_replay(learner: Learner) -> Replay | None:
    """The replay that `prefill` reaches, if there is one."""
    return next((x for x in parts(learner.only_storing()) if isinstance(x, Replay)), None)

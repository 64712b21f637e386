import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.networks import Dilated, worker_logits
from tests.objectives.tables import KEY, close, floats


class Adder(hk.RNNCore):
    def __call__(self, x, h):
        return h + x, h + x

    def initial_state(self, batch_size):
        return jnp.zeros((batch_size, 1))


def unroll(build, inputs):
    """The outputs and the final state, with the same weights for every core that has one LSTM."""

    def run(inputs):
        core = build()
        return hk.dynamic_unroll(core, inputs, core.initial_state(inputs.shape[1]))

    network = hk.transform(run)
    return jax.jit(lambda: network.apply(network.init(KEY, inputs), None, inputs))()


def test_dilated_cores_take_turns():
    output, state = unroll(lambda: Dilated(Adder(), 2), floats([1, 2, 3, 4, 5])[:, None, None])
    close(output.ravel(), [0.5, 1.5, 3, 5, 7.5])
    close(state.cores.ravel(), [9, 6])


def test_a_dilated_lstm_with_one_core_is_the_lstm():
    inputs = floats(np.random.default_rng(0).normal(size=(6, 2, 3)))
    plain, plain_state = unroll(lambda: hk.LSTM(4), inputs)
    dilated, state = unroll(lambda: Dilated(hk.LSTM(4), 1), inputs)
    assert np.abs(plain).min() > 0
    close(dilated, plain)
    close(state.cores.cell[:, 0], plain_state.cell)


def test_worker_logits_keep_time_steps_apart():
    close(worker_logits(floats([[0, 1, 2, 3], [4, 5, 6, 7]]), floats([[1, 0], [0, 1]])), [[0, 2], [5, 7]])

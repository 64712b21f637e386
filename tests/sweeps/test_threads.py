"""A sweep on a CPU, whose runs are taken by threads."""

import threading

import jax
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.sweeps import threads
from jaxrl.training.driver import Job
from tests.training.support import QUIET, Idle, Zero, assert_identical, pair

ENV = rl.make("jaxrl/Pendulum-v1")


class Calls(rl.Learner):
    """Calls Python in each update."""

    function: object

    def update(self, train_state, batch, key):
        return train_state, rl.Aux(
            {"x": jax.pure_callback(lambda x: (self.function(), x)[1], *[batch.reward.sum()] * 2)}
        )


def agent_with(learner):
    return rl.Agent(spaces=ENV.spaces, networks=[], actor=Zero(ENV.spaces), learner=learner)


def test_as_many_runs_as_cores_are_in_their_programs_at_once(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 3)
    met, barrier, config = [], threading.Barrier(3, timeout=60), dict(jax.config.values)
    rl.sweep(lambda: agent_with(Calls(lambda: met.append(barrier.wait()))), ENV, steps=2, seeds=3, **QUIET)
    assert sorted(met) == [0, 0, 1, 1, 2, 2]
    assert jax.config.values == config


def test_the_results_do_not_depend_on_the_threads_or_on_the_other_runs():
    agent, env = pair("ppo", "jaxrl/CartPole-v1")
    alone = rl.sweep(lambda: agent, env, steps=96, seeds=[2], devices=1, **QUIET)
    together = rl.sweep(lambda: agent, env, steps=96, seeds=5, devices=3, **QUIET)
    assert_identical(alone[0].state, together[2].state)
    assert alone.scores[0] == together.scores[2]


def test_a_chunk_leaves_replay_where_it_is():
    agent = agent_with(rl.Replay(Idle(), capacity=1000, batch_size=1))

    def addresses():
        leaves = jax.tree.leaves([runner.snapshot(run)["loop"].train_state.slots for run in range(2)])
        return {x.unsafe_buffer_pointer() for x in leaves if x.size >= 1000}

    with threads.Threads(lambda: agent, [], ENV, 2, 2).open([Job(agent, 0), Job(agent, 1)], None, None) as runner:
        before = addresses()
        runner.advance(3)
        assert before and addresses() == before


def test_an_error_on_a_thread_ends_the_sweep_and_its_threads():
    with pytest.raises(Exception, match="division by zero"):
        rl.sweep(lambda: agent_with(Calls(lambda: 1 / 0)), ENV, steps=2, seeds=4, **QUIET)
    for thread in threading.enumerate():
        if thread.name.startswith("jaxrl-sweep"):
            thread.join(60)
            assert not thread.is_alive()


def test_on_a_cpu_a_count_of_devices_is_one_of_threads(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 6)
    assert [len(threads.places(x)) for x in ("all", 1, np.int32(9), jax.devices()[:2])] == [6, 1, 9, 2]
    with pytest.raises(rl.UsageError, match="a count of 1 or more"):
        threads.places(0)

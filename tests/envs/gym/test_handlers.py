"""A simulator that an environment forks does not inherit our signal handlers."""

import multiprocessing
import signal
import time

import pytest

import jaxrl as rl
from jaxrl.training.signals import HeldSignals
from tests.envs.support import Counter

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def exit_code_after_terminate():
    process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
    process.start()
    process.terminate()  # At once, before the child has run any Python.
    process.join(10)
    code = process.exitcode
    process.kill()
    return code


def test_a_child_ends_and_the_parent_still_holds_signals():
    delivered = []
    previous = signal.signal(signal.SIGHUP, lambda *_: delivered.append(True))
    try:
        with HeldSignals() as signals:
            assert exit_code_after_terminate() == -signal.SIGTERM
            signal.raise_signal(signal.SIGHUP)
            assert signals() and not delivered
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert delivered


class Forking(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, float(exit_code_after_terminate() or 0), *rest


@pytest.mark.slow
def test_a_workers_child_ends():
    env = rl.make(Forking, workers=1)
    with env.open(1, 0) as stepper:
        assert stepper.step(env.spaces.zero_action(1)).reward.tolist() == [-signal.SIGTERM]

"""Printing from a loss, and stopping in it."""

import sys

import jax
import optax
import pytest

import jaxrl as rl
from tests.training.support import QUIET, Clock, GymClock, Zero

X = rl.Scalar("x", 1.0, positive=False)


class Curious(rl.Objective):
    def per_sample(self, apply, batch, key):
        x = apply(X)
        jax.debug.print("x is {}", x)
        breakpoint()
        return x * batch.reward, {}


def train(env):
    spaces, learner = Clock().spaces, rl.Replay(rl.Minimize(Curious(), optax.sgd(0.25)), capacity=4, batch_size=1)
    agent = rl.Agent(spaces=spaces, networks=[(X,)], actor=Zero(spaces), learner=learner)
    return rl.train(agent, env, steps=2, **QUIET)


@pytest.mark.parametrize("env", [pytest.param(Clock(), marks=pytest.mark.slow), GymClock])
def test_without_jit_each_update_stops_once_with_numbers(env, monkeypatch, capsys):
    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(float(sys._getframe(1).f_locals["x"])))
    with jax.disable_jit():
        run = train(env)
    assert seen == [1, 0.75]
    assert X(run.policy.params) == 0.5
    assert capsys.readouterr().out == "x is 1.0\nx is 0.75\n"


@pytest.mark.parametrize("env", [Clock(), GymClock])
def test_a_compiled_update_prints(env, monkeypatch, capsys):
    monkeypatch.setattr(sys, "breakpointhook", lambda: None)
    train(env)
    jax.effects_barrier()
    assert capsys.readouterr().out == "x is 1.0\nx is 0.75\n"

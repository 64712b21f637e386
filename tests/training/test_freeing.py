"""Compiled programs go when their agent does."""

import gc
import weakref

import jax
import numpy as np
import pytest
from jax.extend.backend import get_backend

import jaxrl as rl
from jaxrl.core.weak_jit import WeakJit
from tests.training.support import QUIET, Clock, Compilations, GymClock, Idle, Zero


def programs():
    gc.collect()
    gc.collect()  # The first drops an agent's programs, which have cycles of their own.
    return len(get_backend().live_executables())


def idle(env):
    return rl.Agent(spaces=env.spaces, networks=[], actor=Zero(env.spaces), learner=Idle())


class Owner:
    def __eq__(self, other):
        return True


def test_a_program_is_compiled_once_for_its_owner_and_goes_with_it():
    add, first, second = WeakJit(lambda owner, n, x: x + n, static=2), Owner(), Owner()
    before = programs()
    with Compilations() as compiled:
        sums = [int(add(owner, n, 10)) for owner, n in [(first, 1), (first, 1), (first, 2), (second, 1)]]
    assert sums == [11, 11, 12, 11]
    assert len(compiled.names) == programs() - before == 3
    del first
    assert programs() - before == 1


@pytest.mark.parametrize(
    ("source", "keywords"),
    [(Clock(3), {}), (lambda: GymClock(3), {}), (lambda: GymClock(3), {"same_thread": True})],
    ids=["compiled", "called back", "stepped from Python"],
)
def test_training_resuming_scoring_and_acting_leave_nothing_of_an_agent(source, keywords, tmp_path):
    env = rl.make(source, **keywords)

    def use(out):
        agent = idle(env)
        for steps in (2, 4):
            run = rl.train(agent, env, steps=steps, out=out, eval_every=2, eval_episodes=1, **QUIET)
        assert run.policy(np.zeros(1)) == 0
        return weakref.ref(agent)

    use(tmp_path / "first")  # JAX keeps the programs of its own single operations.
    before = programs()
    agent = use(tmp_path / "second")
    assert programs() <= before
    assert agent() is None


@pytest.mark.parametrize("name", ["ppo", "sql", "bc"])
def test_the_programs_of_a_recipe_do_not_hold_its_agent(name):
    env = rl.make("jaxrl/Pendulum-v1")
    agent, update = rl.agents.RECIPES[name](env, hidden=(4,)), WeakJit(rl.Agent.update)
    update.trace(agent, *agent.shapes, jax.random.key(0))
    agent = weakref.ref(agent)
    gc.collect()
    assert agent() is None


def test_only_the_latest_sweeps_keep_their_programs():
    def swept():
        env = Clock(3)
        rl.sweep(lambda: idle(env), env, steps=2, seeds=1, **QUIET)
        return weakref.ref(env)

    envs = [swept() for _ in range(4)]
    before = programs()
    swept()
    assert programs() <= before
    assert [env() is None for env in envs] == [True, False, False, False]

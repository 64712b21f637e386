"""Only the most recent programs stay, and none keeps its agent or its environment alive."""

import gc
import weakref

import jax
import numpy as np
import pytest
from jax.extend.backend import get_backend

import jaxrl as rl
from jaxrl.programs import program
from jaxrl.programs.floats import with_jitted_learner
from jaxrl.programs.program import Program
from tests.training.support import QUIET, Clock, Compilations, GymClock, Idle, Zero


def programs():
    gc.collect()
    gc.collect()  # The first drops an agent's programs, which have cycles of their own.
    return len(get_backend().live_executables())


def idle(env):
    return rl.Agent(spaces=env.spaces, networks=[], actor=Zero(env.spaces), learner=Idle())


def test_the_program_that_was_used_longest_ago_goes(monkeypatch):
    monkeypatch.setattr(program, "_KEPT", 2)
    program.forget()
    before = programs()
    with Compilations() as compiled:
        sums = [int(Program(lambda n, x: x + n, n)(10)) for n in (1, 2, 1, 3, 1, 2)]
    assert sums == [11, 12, 11, 13, 11, 12]
    assert (len(compiled.names), programs() - before) == (4, 2)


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
    agent = rl.agents.RECIPES[name](env, hidden=(4,))
    Program(rl.Agent.update, with_jitted_learner(agent)).shapes(*agent.shapes, jax.random.key(0))
    agent = weakref.ref(agent)
    gc.collect()
    assert agent() is None


def test_sweeps_share_their_programs_and_keep_no_environment():
    def swept():
        env = Clock(3)
        rl.sweep(lambda: idle(env), env, steps=2, seeds=1, **QUIET)
        return weakref.ref(env)

    first, before = swept(), programs()
    with Compilations() as compiled:
        second = swept()
    assert (compiled.names, programs(), first(), second()) == ([], before, None, None)

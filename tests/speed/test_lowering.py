"""Every agent's whole training chunk, traced as it would be on an accelerator, lowers for one."""

import re

import jax
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.agents import RECIPES
from jaxrl.core import platform
from jaxrl.training import rollouts, runners

CASES = [(name, "CartPole-v1" if name in ("dqn", "feudal") else "Pendulum-v1", {}) for name in RECIPES]
CASES += [
    ("ppo", "CartPole-v1", {"recurrent": "lstm", "curiosity": True, "precision": "bfloat16"}),
    ("dqn", "Catch-v0", {"prioritized": True, "n_step": 3, "capacity": 1000, "precision": "bfloat16"}),
]


@pytest.mark.parametrize(("name", "task", "keywords"), CASES, ids=[f"{name}-{task}" for name, task, _ in CASES])
def test_a_chunk_lowers_without_callbacks_float64_or_cpu_tricks(name, task, keywords, monkeypatch):
    monkeypatch.setattr(platform, "on_cpu", lambda: False)
    env = rl.make(f"jaxrl/{task}")
    agent = RECIPES[name](env, **keywords)
    state = jax.eval_shape(lambda: (rollouts.start(agent, env, 0), rollouts.empty_monitor(agent)))
    traced = runners._chunk.trace(agent, env, *state, np.int32(1))
    for accelerator in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(accelerator,)).as_text()
        assert "dot_general" in text
        assert ("lhs_precision_type = bf16" in text) == ("precision" in keywords)
        assert not re.findall(r"f64|callback|optimization_barrier", text)

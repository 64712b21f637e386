"""The program of one rollout and its updates, as each library builds it for an accelerator."""

import functools
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks.h100 import card
from benchmarks.h100.studies import Compilation
from jaxrl.cpu import platform
from jaxrl.programs.program import Program
from jaxrl.sweeps.stack import Stack
from jaxrl.training import data_steps, rollouts

DATA_ROWS = 1_000_000
_CALL = jax.ShapeDtypeStruct((), np.int32)


def ours(case: Compilation) -> dict[str, float]:
    with mock.patch.object(platform, "name", lambda: "gpu"):
        agent = case.build(env := case.make())
        state = jax.eval_shape(lambda: (rollouts.start(agent, env, 0), rollouts.empty_monitor(agent, env)))
        if case.runs > 1:
            stack = Stack(functools.partial(case.build, env), ["learning_rate"], env, [card.device()], case.runs)
            own = _rows(case.runs, ({"learning_rate": jax.ShapeDtypeStruct((), np.float32)}, *state))
            return _figures(stack.chunk, *own, _CALL, None)
        if agent.offline:
            data = _rows(DATA_ROWS, jax.eval_shape(lambda batch: batch[0, 0], agent.shapes[1]))
            return _figures(Program(data_steps.chunk, agent, donate=1), data, *state, _CALL)
        return _figures(Program(rollouts.chunk, agent, env, donate=0), *state, _CALL)


def theirs(case: Compilation) -> dict[str, float]:
    """rejax's `train_iteration`, with the case's sizes."""
    import rejax

    given = case.keywords
    names = {"capacity": "buffer_size", "warmup": "fill_buffer", "updates": "num_epochs", "epochs": "num_epochs"}
    names |= {"horizon": "num_steps", "minibatches": "num_minibatches", "entropy": "ent_coef"}
    names |= {name: name for name in ("num_envs", "batch_size", "learning_rate", "max_grad_norm", "policy_delay")}
    config = {names[name]: x for name, x in given.items() if name in names}
    layers = {"activation": given["activation"]}
    config |= {  # Those that are not told their widths always have two layers of 64.
        "sac": {"agent_kwargs": layers, "hidden_layer_sizes": given["hidden"]},
        "ppo": {"agent_kwargs": layers | {"hidden_layer_sizes": given["hidden"]}},
        "td3": {"actor_kwargs": layers, "critic_kwargs": dict(layers)},
        "dqn": {"agent_kwargs": layers},
        "pqn": {},
    }[case.agent]
    algo = rejax.get_algo(case.agent).create(env=case.task.removeprefix("jaxrl/"), **config)
    state = card.placed(jax.eval_shape(algo.init_state, jax.random.PRNGKey(0)))
    return card.figures(lambda: jax.jit(algo.train_iteration, donate_argnums=0).lower(state).compile())


def _figures(program: Program, *shapes: Any) -> dict[str, float]:
    return card.figures(lambda: program.compiled(*card.placed(shapes)).func)


def _rows(count: int, shapes: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), shapes)

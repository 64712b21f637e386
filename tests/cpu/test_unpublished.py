"""What jaxrl relies on in other libraries without their promise. A failure here means that a library has moved."""

import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import haiku as hk
import jax
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import jaxrl as rl
from jaxrl.cpu.unpublished import haiku_hooks, removed_jax_names
from jaxrl.envs.gym.wrapping import with_time_limit

PACKAGE = Path(__file__).parents[2] / "jaxrl"


def test_one_file_names_private_modules():
    naming = [path for path in PACKAGE.rglob("*.py") if re.search(r"\b_src\b", path.read_text("utf-8"))]
    assert naming == [PACKAGE / "cpu" / "unpublished.py"]


def test_haiku_shows_its_hooks():
    def getter(get, value, context):
        return get(value)

    def interceptor(call, args, kwargs, context):
        return call(*args, **kwargs)

    def hooks():
        with hk.custom_getter(getter), hk.intercept_methods(interceptor):
            inside = haiku_hooks()
        return inside, haiku_hooks()

    found = hk.transform(hooks).apply({}, None)
    assert found == ([getter, interceptor], []), "Update haiku_hooks. Until then, convolutions are slow on a CPU."


def test_convolutions_are_plain_if_haiku_hides_its_hooks(monkeypatch):
    network, x = rl.Network("n", lambda x: hk.Conv1D(1, 2)(x)), np.ones((1, 3, 1), np.float32)
    params = jax.eval_shape(network.init, jax.random.key(0), x)

    def traced():
        return str(jax.make_jaxpr(lambda params: network(params, x))(params))

    assert "arranged_convolution" in traced()
    monkeypatch.delitem(sys.modules, "haiku._src.module")
    assert "conv_general_dilated" in traced()


@pytest.mark.parametrize(("path", "name"), [("jax._src.core", "ClosedJaxpr"), ("jax._src.tree_util", "_registry")])
def test_jax_has_the_names_that_the_onnx_converter_reads_only_while_it_runs(path, name):
    assert path in sys.modules, "Update removed_jax_names, or delete it if jax2onnx now works without it."
    before = getattr(sys.modules[path], name, None)
    with removed_jax_names():
        assert hasattr(sys.modules[path], name)
    assert getattr(sys.modules[path], name, None) is before


@pytest.mark.slow
def test_flax_nnx_imports_for_the_converter_after_the_users_own_import_failed():
    code = """
import contextlib
from jaxrl.cpu.unpublished import removed_jax_names
with contextlib.suppress(ImportError):
    from flax import nnx
with removed_jax_names():
    from flax import nnx
print(nnx.Linear(2, 3, rngs=nnx.Rngs(0)).kernel.shape)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(2, 3)\n"


def test_gymnasium_keeps_a_time_limit_where_it_is_replaced():
    env = with_time_limit(TimeLimit(gymnasium.make("Pendulum-v1").unwrapped, 1), 2)
    env.reset(seed=0)
    truncated = [env.step(np.zeros(1, np.float32))[3] for _ in range(2)]
    assert truncated == [False, True], "TimeLimit no longer reads _max_episode_steps. Update envs/gym/wrapping.py."


def test_a_gymnax_wrapper_keeps_its_environment_where_it_is_replaced():
    env, _ = pytest.importorskip("gymnax").make("CartPole-v1")
    wrapper = pytest.importorskip("gymnax.wrappers.purerl").GymnaxWrapper(env)
    assert vars(wrapper).get("_env") is env, "Update _without_resets in envs/adapters/from_gymnax.py."

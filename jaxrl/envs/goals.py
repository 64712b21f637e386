"""A goal environment's `compute_reward` and `compute_terminated`, as one function that a compiled update can call."""

import atexit
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import DESIRED, Choice, Spaces
from jaxrl.envs.host_calls import HostCalls
from jaxrl.errors import UsageError

METHODS = ("compute_reward", "compute_terminated")
_TRIAL_GOALS = 7


class Judge:
    """`achieved, desired -> reward, terminated, answered`, for `[N, ...]` goals in the agent's form.

    `terminated` is None if there is no `compute_terminated`, and `answered` is as `HostCalls` gives it. It looks for
    the methods when it is first traced, so an environment that lacks them serves every other use.

    Attributes:
        reads_info: Whether `compute_reward` may look at its `info`, and so pay more in a step than it does here.
    """

    reads_info = True

    def __init__(self, name: str, spaces: Spaces, source: Any) -> None:
        self._name, self._leaf, self._source, self.calls = name, spaces.obs[DESIRED], source, HostCalls()

    def __call__(self, achieved: Array, desired: Array) -> tuple[Array, Array | None, Array]:
        raise NotImplementedError

    def _methods_of(self, env: Any) -> dict[str, Callable[..., Any]]:
        wrapped = isinstance(env, gymnasium.Wrapper)
        has, get = (type(env).has_wrapper_attr, type(env).get_wrapper_attr) if wrapped else (hasattr, getattr)
        if not has(env, "compute_reward"):
            raise UsageError(
                f"hindsight needs {self._name} to define compute_reward(achieved_goal, desired_goal, info)."
            )
        return {name: get(env, name) for name in METHODS if has(env, name)}

    def _own_units(self, goal: Any) -> Any:
        start = self._leaf.start if isinstance(self._leaf, Choice) else np.zeros((), self._leaf.low.dtype)
        dtype = start.dtype if isinstance(goal, np.ndarray) else jax.dtypes.canonicalize_dtype(start.dtype)
        return goal.astype(dtype) + start.astype(dtype)

    def _checked(self, name: str, call: Callable[[], Any]) -> Any:
        """One pair's result."""
        try:
            result = call()
        except Exception as error:
            raise UsageError(
                f"{self._name}.{name} raised {type(error).__name__}: {error}. hindsight gives it two goals and an "
                "empty info, so read a cost with a default, as in info.get('cost', 0)."
            ) from error
        if result is None or np.size(result) != 1:
            raise UsageError(f"{self._name}.{name} must return one number for a pair of goals; got {result!r:.60}.")
        return result


class CompiledJudge(Judge):
    """For a `source` whose methods are pure functions of one pair of goals."""

    def __call__(self, achieved: Array, desired: Array) -> tuple[Array, Array | None, Array]:
        methods = self._methods_of(self._source)

        def one(*goals: Array) -> tuple[Array, ...]:
            goals = tuple(map(self._own_units, goals))
            self.reads_info = _reads_info(methods["compute_reward"], *goals)
            results = (self._checked(name, functools.partial(x, *goals, {})) for name, x in methods.items())
            return tuple(jnp.reshape(x, ()) for x in results)

        reward, *ends = jax.vmap(one)(achieved, desired)
        return reward.astype(float), ends[0].astype(bool) if ends else None, jnp.bool_(True)


class HostedJudge(Judge):
    """For methods on NumPy arrays, which the program calls back on the host. `source()` gives their object."""

    def __call__(self, achieved: Array, desired: Array) -> tuple[Array, Array | None, Array]:
        with jax.ensure_compile_time_eval():  # The environment may use JAX itself.
            methods = self._batched
        shapes = [jax.ShapeDtypeStruct(achieved.shape[:1], dtype) for dtype in (np.float32, bool)[: len(methods)]]

        def judged(*goals: Array) -> list[np.ndarray]:
            native = [self._own_units(np.asarray(x)) for x in goals]
            return [np.asarray(f(*native), x.dtype).reshape(x.shape) for f, x in zip(methods, shapes, strict=True)]

        (reward, *ends), answered = self.calls(judged, shapes, achieved, desired)
        return reward, ends[0] if ends else None, answered

    @functools.cached_property
    def _batched(self) -> list[Callable[..., Any]]:
        """Each method, for many pairs. Gymnasium-Robotics' rewards take a batch, and its terminations do not."""
        (space := Spaces(self._leaf, ()).observation_space).seed(0)
        achieved, desired = np.array([[space.sample() for _ in range(_TRIAL_GOALS)] for _ in range(2)])
        desired[::2] = achieved[::2]
        batched: list[Callable[..., Any]] = []
        methods = self._methods_of(self._source())
        self.reads_info = _reads_info(methods["compute_reward"], achieved[0], desired[0])
        for name, method in methods.items():
            self._checked(name, functools.partial(method, achieved[0], desired[0], {}))
            together, apart = functools.partial(_together, method), functools.partial(_apart, method)
            try:
                at_once, each = np.asarray(together(achieved, desired), float), np.ravel(apart(achieved, desired))
                agree = at_once.shape == each.shape and np.allclose(at_once, each)
            except Exception:  # It was written for one pair, and may fail in any way on several.
                agree = False
            batched.append(together if agree else apart)
        return batched


def unstepped_copy(build: Callable[[], gymnasium.Env]) -> gymnasium.Env:
    """A copy that is never stepped, so that a method with side effects spoils no episode."""
    env = build()
    env.reset(seed=0)
    atexit.register(env.close)
    return env


def _reads_info(method: Callable[..., Any], achieved: Any, desired: Any) -> bool:
    """Whether it fails on an `info` that cannot be read."""
    ways = "get", "pop", "keys", "values", "items", "copy", "__getitem__", "__contains__", "__len__", "__iter__"
    try:
        method(achieved, desired, type("Sealed", (dict,), dict.fromkeys(ways))())
    except Exception:
        return True
    return False


def _together(method: Callable[..., Any], achieved: np.ndarray, desired: np.ndarray) -> Any:
    return method(achieved, desired, np.full(len(achieved), {}))


def _apart(method: Callable[..., Any], achieved: np.ndarray, desired: np.ndarray) -> list[Any]:
    """Pairs repeat within a batch, and each is asked about once."""
    keys = [a.tobytes() + b.tobytes() for a, b in zip(achieved, desired, strict=True)]
    answers = {key: method(achieved[i], desired[i], {}) for key, i in {key: i for i, key in enumerate(keys)}.items()}
    return [answers[key] for key in keys]

"""Each public class, function and method has a docstring, and the examples in them give what they show."""

import doctest
import functools
import inspect
import re
from pathlib import Path

import distrax
import haiku as hk
import jax
import jax.numpy as jnp
import optax
import pytest

import jaxrl as rl
from tests.public_names import HANDED_OUT, public_names

PUBLIC = {name: x for name, x in (public_names() | HANDED_OUT).items() if callable(x)}
ASSUMED = {"distrax": distrax, "hk": hk, "jax": jax, "jnp": jnp, "optax": optax, "rl": rl}  # As docs/api.md says.
EXAMPLES = [
    test
    for name, x in PUBLIC.items()
    for test in doctest.DocTestFinder().find(x, name, module=False, globs=ASSUMED)
    if test.examples
]
MAIN = """
    Transition Network Scalar Objective Learner Agent Policy make train evaluate sweep read_data
    PolicyGradient PPOClip ValueLoss Entropy QLearning DPG SoftTD SoftPG BehaviorCloning
"""


def undocumented(name, member):
    """Which of it and its methods have no docstring. A method may inherit that of the one that it overrides."""
    if not member.__doc__ or member.__doc__.startswith(f"{getattr(member, '__name__', '')}("):  # A dataclass's own.
        yield name
    if not isinstance(member, type):
        return
    ours = [base for base in member.__mro__ if base.__module__.split(".")[0] == member.__module__.split(".")[0]]
    for method in sorted({x for base in ours for x in vars(base)} - set(getattr(member, "__dataclass_fields__", ()))):
        versions = [vars(base)[method] for base in member.__mro__ if method in vars(base)]
        is_method = inspect.isroutine(versions[0]) or isinstance(versions[0], property)
        if is_method and (method == "__call__" or not method.startswith("_")) and not any(x.__doc__ for x in versions):
            yield f"{name}.{method}"


def test_everything_public_has_a_docstring():
    assert not [missing for name, member in PUBLIC.items() for missing in undocumented(name, member)]


def test_a_missing_docstring_is_noticed():
    class Bare(rl.Learner):
        size = property(lambda self: 1)
        cached = functools.cached_property(lambda self: 1)

        def update(self, train_state, batch, key): ...

        def __call__(self): ...

        def _private(self): ...

    assert list(undocumented("A", Bare)) == ["A", "A.__call__", "A.cached", "A.size"]
    assert list(undocumented("f", lambda: 0)) == ["f"]


def test_the_main_names_have_an_example():
    assert {f"rl.{name}" for name in MAIN.split()} <= {test.name for test in EXAMPLES}


def test_no_example_escapes_the_tests():
    source = "".join(path.read_text("utf-8") for path in Path(rl.__file__).parent.rglob("*.py"))
    run = {example.source.splitlines()[0] for test in EXAMPLES for example in test.examples}
    assert set(re.findall(r"^ *>>> (.*)", source, re.MULTILINE)) <= run


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda test: test.name)
def test_the_example_gives_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = []
    result = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert not result.failed, "".join(report)

import importlib.metadata
import json
import sys

import gymnasium
import jax
import pytest

import jaxrl as rl
from jaxrl.envs import suites
from jaxrl.envs.make import remake
from jaxrl.envs.tasks.pendulum import Pendulum
from jaxrl.errors import missing_extra


class Foreign:
    def step(self): ...


FOREIGN = f"{__name__}:Foreign"


@pytest.fixture(autouse=True)
def own_table(monkeypatch):
    monkeypatch.setattr(suites, "SUITES", dict(suites.SUITES))


def test_a_host_adapter_gets_the_id_and_keywords_and_make_applies_its_options():
    rl.register_suite("mine/", lambda name, **kwargs: gymnasium.make(name.removeprefix("mine/"), **kwargs))
    wrappers = ["gymnasium.wrappers:TimeAwareObservation"]
    env = remake(rl.make("mine/Pendulum-v1", g=2.0, wrappers=wrappers, max_episode_steps=7).source)
    assert (env.name, env.spaces.time_limit, env.spaces.obs.shape) == ("mine/Pendulum-v1", 7, (4,))
    assert env.build().unwrapped.g == 2


def test_an_adapter_that_names_an_option_takes_it_over():
    rl.register_suite("mine/", lambda name, workers, max_episode_steps: Pendulum(g=workers * max_episode_steps))
    env = rl.make("mine/any", workers=2, max_episode_steps=3)
    assert (env.g, env.time_limit, env.source["max_episode_steps"]) == (6, 200, 3)


def test_the_longest_prefix_wins():
    rl.register_suite("mine/", lambda name: Pendulum(g=1))
    rl.register_suite("mine/heavy-", lambda name: Pendulum(g=2))
    assert [rl.make(name).g for name in ("mine/light-v0", "mine/heavy-v0")] == [1, 2]


def test_an_object_is_adapted_with_the_function_that_built_it():
    def from_object(env, build, g=1):
        return Pendulum(g=g if build is None else -isinstance(build(), Foreign))

    rl.register_suite("mine/", lambda name: Foreign(), from_object=from_object, classes=[FOREIGN, "absent:Env"])
    assert [rl.make(Foreign(), g=3).g, rl.make(Foreign).g, rl.make("mine/any").g] == [3, -1, -1]


def test_a_module_before_the_id_registers_the_suite(tmp_path, monkeypatch):
    code = "import jaxrl as rl\nrl.register_suite('mine/', lambda name: rl.make('jaxrl/TMaze-v0', length=2))"
    (tmp_path / "my_suite.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    source = json.dumps(rl.make("my_suite:mine/short").source)
    del sys.modules["my_suite"], suites.SUITES["mine/"]
    assert remake(json.loads(source)).length == 2


@pytest.mark.parametrize("prefix", [prefix for prefix, suite in suites.SUITES.items() if suite.extra and suite.modules])
def test_a_missing_extra_gives_the_install_command(prefix, monkeypatch):
    suite = suites.SUITES[prefix]
    monkeypatch.setitem(sys.modules, suite.modules[0], None)
    with pytest.raises(rl.UsageError, match=rf'pip install ".\[{suite.extra}\]"'):
        rl.make(f"{prefix}any")


def test_a_clash_is_named_only_for_a_failure_under_a_version_that_clashes():
    def broken(name):
        raise AttributeError("gone")

    rl.register_suite("old/", broken, breaks_from={"absent": "1", "jax": "0.4"})
    rl.register_suite("new/", broken, breaks_from={"jax": "99"})
    rl.register_suite("lucky/", lambda name: Pendulum(g=1), breaks_from={"jax": "0.4"})
    with pytest.raises(rl.UsageError, match=rf'AttributeError: gone.*jax {jax.__version__}.*pip install "jax<0.4"'):
        rl.make("old/any")
    with pytest.raises(AttributeError):
        rl.make("new/any")
    with pytest.raises(rl.UsageError, match=r"^Building lucky/any failed: got an unexpected keyword"):
        rl.make("lucky/any", size=1)
    assert rl.make("lucky/any").g == 1


@pytest.mark.parametrize(
    ("prefix", "kwargs"), [("", {}), ("a:b", {}), ("a/", {"modules": "jax"}), ("a/", {"classes": [FOREIGN]})]
)
def test_a_bad_row_is_refused(prefix, kwargs):
    with pytest.raises(rl.UsageError):
        rl.register_suite(prefix, Pendulum, **kwargs)


def test_a_suite_that_prints_and_resets_the_streams_as_it_loads_leaves_them_as_they_were(tmp_path, monkeypatch, capsys):
    code = "import sys\nprint('Loading')\nsys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__"
    (tmp_path / "loud_suite.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    rl.register_suite("loud/", lambda name: Pendulum(), modules=["loud_suite"])
    rl.make("loud/task")
    print("result")
    print("warning", file=sys.stderr)
    assert capsys.readouterr() == ("result\n", "Loading\nwarning\n")


def test_an_install_command_keeps_the_accelerators_plugin_in_step_with_jax(monkeypatch):
    def version(name):
        if name != "jax-cuda13-plugin":
            raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "version", version)
    assert str(missing_extra("This", "gymnax")).endswith('pip install ".[gymnax]" "jax[cuda13]"')


def test_an_extra_that_needs_a_newer_python_says_so():
    assert ("Python 3.12 or later" in str(missing_extra("This", "navix"))) == (sys.version_info < (3, 12))

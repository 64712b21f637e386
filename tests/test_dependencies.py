"""Whatever is imported is declared in `pyproject.toml`, and does not merely arrive with another package."""

import ast
import importlib.metadata
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
OURS = {"jaxrl", "tests", "benchmarks", "notebooks"}
SUITES = {"mujoco_playground": ["playground"]}  # It may not be installed, and its package has another name.
KERNELS = ROOT / "jaxrl/cpu/kernels"  # The extra `cpu` is needed for most of it, which is imported only with that.


def imported(node, lazily):
    """The top-level modules that code imports as it loads, and with `lazily`, those that it may import later."""
    match node:
        case ast.Import(names=names):
            return {alias.name.split(".")[0] for alias in names}
        case ast.ImportFrom(module=module, level=0):
            return {module.split(".")[0]}
        case ast.Call(func=ast.Attribute(attr="import_module" | "importorskip"), args=[ast.Constant(value=name), *_]):
            return {name.split(".")[0]}
        case ast.FunctionDef() | ast.If(test=ast.Name(id="TYPE_CHECKING")) if not lazily:
            return set()
    return {name for child in ast.iter_child_nodes(node) for name in imported(child, lazily)}


@pytest.fixture(scope="module")
def providers():
    return SUITES | importlib.metadata.packages_distributions()


@pytest.mark.parametrize(
    ("folder", "lazily", "extras"),
    [("jaxrl", False, ()), ("jaxrl", True, EXTRAS.keys() - {"dev", "docs"}), ("tests", True, EXTRAS)],
    ids=["what the package needs", "what its features need", "what the tests need"],
)
def test_each_import_is_declared(folder, lazily, extras, providers):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in EXTRAS[extra]]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    undeclared = [
        f"{path.relative_to(ROOT)} imports {module}"
        for path in sorted(ROOT.glob(f"{folder}/**/*.py"))
        if lazily or path.parent != KERNELS
        for module in imported(ast.parse(path.read_text("utf-8")), lazily) - OURS - sys.stdlib_module_names
        if declared.isdisjoint(map(canonicalize_name, providers.get(module, [module])))
    ]
    assert not undeclared


def test_each_way_to_import_is_seen():
    source = ast.parse("import a.x\nfrom b.x import y\nfrom . import z\ndef f():\n    importlib.import_module('c.x')")
    assert imported(source, lazily=False) == {"a", "b"}
    assert imported(source, lazily=True) == {"a", "b", "c"}

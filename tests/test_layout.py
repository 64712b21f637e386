"""Imports point down the layout only. This reads the source, and imports none of it."""

import ast
import importlib.util
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [  # Within a layer, a folder may import those after it.
    ("__init__", "__main__", "_api"),
    ("cli",),
    ("bench",),
    ("agents",),
    ("sweeps",),
    ("training",),
    ("analysis",),
    ("runs",),
    ("evaluation",),
    ("exports", "datasets"),
    ("recipes",),
    ("programs",),
    ("wiring",),
    ("envs",),
    ("actors",),
    ("learners",),
    ("views",),
    ("objectives",),
    ("networks", "memory"),
    ("distributions", "ops"),
    ("settings",),
    ("core",),
    ("cpu",),
    ("text", "limits", "files", "names", "errors"),
]
# Like our recipes, the benchmark's cases import the package as a user does, and `lookup` finds recipes by name.
AS_A_USER = {("jaxrl/bench/cases.py", "__init__"), ("jaxrl/recipes/lookup.py", "agents")}
DEPTH = {folder: depth for depth, folder in enumerate(folder for layer in LAYERS for folder in layer)}


def reached(node, package):
    """The dotted names that one node imports, or reads from the top-level package."""
    match node:
        case ast.Import(names=names):
            return [alias.name + ".__init__" * bool(alias.asname) for alias in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            base = importlib.util.resolve_name("." * level + (module or ""), package)
            return [f"{base}.{alias.name}" for alias in names]
        case ast.Attribute(value=ast.Name(id="jaxrl"), attr=name):
            return [f"jaxrl.{name}"]
        case ast.Constant(value=str(text)) if re.fullmatch(r"jaxrl\.[\w.:]+", text):  # import_module, entry points.
            return [text]
    return []


def upward(source, package):
    """The line and target of each import that is neither of the package's own folder nor of a lower one."""
    own = package.split(".")[1]
    names = [(node.lineno, name) for node in ast.walk(ast.parse(source)) for name in reached(node, package)]
    targets = [(line, re.split("[.:]", name)[1]) for line, name in names if name.startswith("jaxrl.")]
    return sorted({(line, x) for line, x in targets if x not in (own, "__version__") and DEPTH.get(x, 0) <= DEPTH[own]})


def package_of(path):
    return ".".join(path.parent.parts if len(path.parts) > 2 else path.with_suffix("").parts)


def test_every_folder_has_a_layer():
    assert {path.relative_to(ROOT).parts[1].removesuffix(".py") for path in ROOT.glob("jaxrl/**/*.py")} == set(DEPTH)


def test_imports_point_down():
    wrong = [
        f"{path}:{line} imports jaxrl.{target}"
        for path in sorted(
            path.relative_to(ROOT)
            for path in ROOT.glob("jaxrl/**/*.py")
            if path.stem[0] != "_" or path.parent.name != "jaxrl"
        )
        for line, target in upward((ROOT / path).read_text("utf-8"), package_of(path))
        if path.parts[1] != "agents" and (path.as_posix(), target) not in AS_A_USER
    ]
    assert not wrong, "\n".join(["These do not point down LAYERS. Move what they need to a lower folder.", *wrong])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from jaxrl.core.types import Tree; from . import mlp; import jaxrl; jaxrl.__version__", []),
        ("import jaxrl.agents.sac", [(1, "agents")]),
        ("from jaxrl import learners, ops", [(1, "learners")]),
        ("def f():\n    from jaxrl.training import train", [(2, "training")]),
        ("if TYPE_CHECKING:\n    from ..envs.env import Env", [(2, "envs")]),
        ("importlib.import_module('jaxrl.cli.main')", [(1, "cli")]),
        ("import jaxrl\njaxrl.train", [(2, "train")]),
        ("import jaxrl as rl", [(1, "__init__")]),
    ],
)
def test_each_way_to_import_is_seen(source, expected):
    assert upward(source, "jaxrl.networks") == expected


def test_the_manual_gives_the_same_order():
    sentence = re.search(r"down\s+this\s+list\s+only:(.*?)\.", (ROOT / "docs/extending.md").read_text("utf-8"), re.S)
    assert [tuple(re.findall(r"`(\w+)`", layer)) for layer in sentence[1].split(";")] == LAYERS[1:]

"""Runs the Python in the README and the manual, each page from top to bottom, parses the rest, and builds the site."""

import ast
import html
import importlib
import operator
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path

import matplotlib
import pytest

import jaxrl as rl
from benchmarks import manual, pages
from jaxrl.cli import train
from jaxrl.cli.flags import flag, take
from jaxrl.recipes.lookup import find
from tests.cli.support import parser_of
from tests.public_names import public_names

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MAY_BE_ABSENT = {"import gymnax": "gymnax", "import brax": "brax", "mpe2": "mpe2", "from flax import nnx": "flax.nnx"}


def importable(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def fences(page):
    return re.findall(r"^ *```(.*?)\n(.*?)^ *```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def blocks(page, language="python"):
    return [text for tag, text in fences(page) if tag == language]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for number, block in enumerate(blocks(page), 1):
        if any(line in block and not importable(name) for line, name in MAY_BE_ABSENT.items()):
            continue
        exec(compile(block, f"{page.name}, block {number}", "exec"), vars(module))
    if page.name == "README.md":
        stepped = module.jax.tree.map(lambda x, grad: x - 0.01 * grad, module.params, module.grads)
        before, after = (module.loss(x, module.batch, module.key)[0] for x in (module.params, stepped))
        assert after < before - 0.01
        assert all(not x.any() for x in module.jax.tree.leaves(module.grads["critic"]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text("utf-8")))
    assert listed == {page.name for page in PAGES[1:]}


def is_python(text):
    try:
        return bool(ast.parse(text).body)
    except SyntaxError:
        return bool(re.search(r"\brl\.|^import ", text, re.MULTILINE))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_escapes_the_tests(page):
    assert {tag for tag, _ in fences(page)} <= {"python", "sh", "toml", "text"}
    assert not list(filter(is_python, blocks(page, "text"))), "Mark Python as python, so that it is run."


def my_agents():
    return blocks(ROOT / "docs/start.md")[0]


def test_the_commands_parse(tmp_path, monkeypatch):
    (tmp_path / "my_agents.py").write_text(my_agents())
    (tmp_path / "imitation.py").write_text(blocks(ROOT / "docs/extending.md")[0])
    monkeypatch.syspath_prepend(tmp_path)
    mine = {name: find(name) for name in ("my_agents:cautious", "imitation:sil")}
    del sys.modules["my_agents"], sys.modules["imitation"]
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    unbracketed = [re.sub(r"\[(--.*?)\]", r"\1", part) for line in lines for part in line.split("&&")]
    commands = [shlex.split(text, comments=True) for text in unbracketed]
    ours = [words[words.index("jaxrl") + 1 :] for words in commands if "jaxrl" in words]
    assert len(ours) > 15
    of_agents = {name for recipe in rl.agents.RECIPES.values() for name in recipe.settings.rules()}
    for command, *arguments in ours:
        parser = parser_of(command)
        for name in mine.keys() & set(arguments):
            parser.add_keywords(name, mine[name].settings)
        values = parser.read(arguments)
        if values.get("names"):  # The parser knows every agent's flags, and only the recipe knows its own.
            take((rl.agents.RECIPES | mine)[values["names"][0]].settings, values)
            assert not values.keys() & of_agents, arguments


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_flags_in_prose_exist(page):
    for command, rest in re.findall(r"`jaxrl ([a-z]+) ([^`]*--[^`]*)`", page.read_text("utf-8")):
        assert {flag(x) for x in re.findall(r"--([\w-]+)", rest)} <= parser_of(command).flags.keys()


def test_the_config_files_are_accepted(tmp_path):
    configs = [block for page in PAGES for block in blocks(page, "toml")]
    assert configs
    for config in configs:
        (path := tmp_path / "run.toml").write_text(config)
        values = train.read_arguments(train.new_parser("train", ""), ["--config", str(path)], train.Options)
        take(train.Options, values)
        recipe, env, keywords = train.resolve(values, train.Options)
        assert recipe(env, **keywords).settings.items() >= keywords.items()


def test_the_index_lists_every_notebook():
    listed = re.findall(r"^\| (\d+) \|", (ROOT / "docs/index.md").read_text("utf-8"), re.MULTILINE)
    assert listed == sorted((path.name.partition("-")[0] for path in ROOT.glob("notebooks/*.ipynb")), key=int)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_names_in_prose_exist(page):
    for path in re.findall(r"`-?rl\.([\w.]*\w)", page.read_text("utf-8")):
        operator.attrgetter(path)(rl)


def test_the_keywords_for_people_from_other_libraries_exist():
    table = (ROOT / "docs/migrating.md").read_text("utf-8").split("| keyword there |")[1]
    ours = re.findall(r"`(\w+)`", " ".join(re.sub(r"\|.*\|(.*)\|", r"\1", line) for line in table.splitlines()))
    assert len(ours) > 15
    assert set(ours) <= {name for recipe in rl.agents.RECIPES.values() for name in recipe.settings.rules()}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The text of each page of the site, which must build with no warning."""
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    pages = {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in folder.rglob("*.html")}
    return {name: text.partition('role="main"')[2].partition("<footer")[0] for name, text in pages.items()}


@pytest.mark.slow
def test_the_reference_explains_every_public_name_method_and_keyword(site):
    reference = "".join(text for name, text in site.items() if name.startswith("api/"))
    entries = dict(re.findall(r'<h2 id="([^"]+)">(.*?)(?=<h2|$)', reference, re.DOTALL))
    assert entries.keys() == public_names().keys()
    for name, member in public_names().items():
        if isinstance(member, type(rl.agents.sac)):
            assert re.findall(r"<tr>\s*<td><code>(\w+)", entries[name]) == list(member.settings.rules()), name
        elif name != "rl.agents.RECIPES":
            words = html.unescape(re.sub("<[^>]+>", "", entries[name]))
            assert re.sub(r"\W", "", member.__doc__.splitlines()[0]) in re.sub(r"\W", "", words), name
            for method, value in vars(member).items():
                own = isinstance(value, types.FunctionType) and value.__qualname__.endswith(f".{method}")
                if own and value.__doc__ and not method.startswith("_"):
                    assert f'.{method}"' in entries[name], f"{name}.{method}"


@pytest.mark.slow
def test_tables_lists_and_formulas_survive_in_the_site(site):
    for page in PAGES[1:]:
        tables = re.findall(r"^\|[-:| ]+\|$", page.read_text("utf-8"), re.MULTILINE)
        assert site[f"{page.stem}.html"].count("<table") == len(tables), page.name
    for name, text in site.items():
        prose = re.sub(r"<pre.*?</pre>|<code.*?</code>", "", text, flags=re.DOTALL)
        assert not re.findall(r"`|(?<!\d)\*\*|^ *[-|] .*|\]\(", prose, re.MULTILINE), name  # 2**32 is no markup.


def test_every_table_of_figures_is_what_the_result_files_give():
    sections, marked = manual.sections(), set()
    for page in PAGES:
        text = page.read_text("utf-8")
        assert text == pages.filled(text, sections), f"{page.name} is out of date. Run python -m benchmarks.manual."
        marked |= set(re.findall(r"<!-- ([\w-]+) -->", text))
    generated_elsewhere = {"end", "names"}
    unshown = {"tuning-ppo", "tuning-sac", "tuning-sbx", "crossq-paper", "h100", "h100-rejax"}
    assert marked - generated_elsewhere == sections.keys() - unshown


def test_the_studies_in_commands_exist():
    for page in PAGES:
        for words in re.findall(r"python -m benchmarks\.(?:returns|race)((?: [a-z][\w-]*)*)", page.read_text("utf-8")):
            assert set(words.split()) <= manual.STUDIES.keys(), page.name

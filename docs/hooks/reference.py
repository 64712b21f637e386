"""An MkDocs hook that writes the API reference from `__all__`, so that no list of names is kept by hand.

mkdocstrings reads source files. It cannot see lazily loaded names, the signatures of dataclasses that have no
decorator, or a recipe's keywords, so those come from the imported objects.
"""

import html
import inspect
import re
import textwrap
import warnings
from types import ModuleType
from typing import Any

from mkdocs.structure.files import File, Files

import jaxrl as rl

with warnings.catch_warnings():  # One of distrax's own dependencies warns on import, and MkDocs would show it.
    warnings.filterwarnings("ignore", ".*pytype_aval_mappings", DeprecationWarning)
    _NAMES = sorted(rl.__all__, key=str.lower)

# The page of a top-level name follows from the folder that defines it.
_FOLDERS = {"core": "Core", "objectives": "Objectives", "learners": "Learners", "distributions": "Distributions"}
_ELSEWHERE = "Training and data"


def _pages() -> dict[str, dict[str, Any]]:
    """Each page's objects, by the name under which a user reaches them."""
    pages: dict[str, dict[str, Any]] = {title: {} for title in (*_FOLDERS.values(), _ELSEWHERE)}
    for name in _NAMES:
        if isinstance(member := getattr(rl, name), ModuleType):
            pages[f"rl.{name}"] = {f"rl.{name}.{x}": getattr(member, x) for x in sorted(member.__all__, key=str.lower)}
        else:
            folder = member.__module__.split(".")[1]
            pages[_FOLDERS.get("objectives" if folder == "ops" else folder, _ELSEWHERE)][f"rl.{name}"] = member
    return pages


def _path(title: str) -> str:
    return f"api/{re.sub(r'[ .]', '-', title.lower())}.md"


class _Text(str):
    __repr__ = str.__str__


def _default(value: Any) -> _Text:
    name = getattr(value, "__name__", None)
    return _Text("..." if name == "<lambda>" or repr(value) == "<factory>" else name or repr(value))


def _call(name: str, function: Any) -> str:
    """The signature without its types, which the docstring's tables have."""
    parameters = [
        x.replace(annotation=x.empty, default=x.empty if x.default is x.empty else _default(x.default))
        for x in inspect.signature(function).parameters.values()
    ]
    lines = textwrap.wrap(f"{name}{inspect.Signature(parameters)}", 100, subsequent_indent="    ")
    return "\n".join(["```python", *lines, "```"])


def _recipe(name: str, recipe: Any) -> str:
    defaults = inspect.signature(recipe).parameters
    rows = [
        f"| `{keyword}` | `{_default(defaults[keyword].default)}` | {_cell(rule)} |"
        for keyword, rule in recipe.settings.rules().items()
    ]
    table = "\n".join(["| keyword | default | meaning |", "|---|---|---|", *rows])
    call = f"```python\n{name}(env, **keywords)\n```"
    return "\n\n".join([call, recipe.summary, f"It takes {recipe.takes.description}.", table])


def _cell(rule: Any) -> str:
    choices = f" One of {', '.join(f'`{x}`' for x in rule.choices)}." if rule.choices else ""
    pieces = re.split("(`[^`]*`)", rule.help)
    text = "".join(x if x.startswith("`") else re.sub(r"([*|])", r"\\\1", html.escape(x)) for x in pieces)
    return text + choices + " Python only." * rule.part


def _entry(name: str, member: Any) -> str:
    if member is rl.agents.RECIPES:
        body = "A dict of every recipe, by its name."
    elif isinstance(member, type(rl.agents.sac)):
        body = _recipe(name, member)
    else:
        built = (
            not (isinstance(member, type) and issubclass(member, Exception)) and inspect.signature(member).parameters
        )
        private = built and any(x.startswith("_") for x in built)  # Users are given these, and never build them.
        call = _call(name, member) if built and not private else ""
        body = f"{call}\n\n::: {member.__module__}.{member.__qualname__}"
    return f"## {name} {{#{name}}}\n\n{body}\n"


def on_config(config: Any) -> None:
    section = next(entry["API reference"] for entry in config.nav if "API reference" in entry)
    section += [{title: _path(title)} for title in _pages()]


def on_files(files: Files, config: Any) -> None:
    for title, members in _pages().items():
        content = "\n".join([f"# {title}\n", *(_entry(name, member) for name, member in members.items())])
        files.append(File.generated(config, _path(title), content=content))


def on_page_markdown(markdown: str, **_: Any) -> str:
    sections = [
        f"## {title}\n\n" + ", ".join(f"[`{name.split('.')[-1]}`]({_path(title)}#{name})" for name in members)
        for title, members in _pages().items()
    ]
    return markdown.replace("<!-- names -->", "\n\n".join(sections))

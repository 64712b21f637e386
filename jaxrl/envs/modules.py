"""Where a module comes from, found without running any of it."""

import importlib.metadata
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname


def reach(module: str) -> None:
    """Puts the working folder last on the path, if the module is there and nowhere else.

    It is not there from the start, or a library's `try: import ...` could run a file of a folder that was sent.
    """
    top = module.partition(".")[0]
    if not _on_path(top) and PathFinder.find_spec(top, [os.getcwd()]):
        sys.path.append(os.getcwd())


def file_of(module: str) -> Path | None:
    """The file that importing the module would run."""
    top, *rest = module.split(".")
    spec = (_on_path(top) or PathFinder.find_spec(top, [os.getcwd()])) if top else None
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    file = Path(spec.origin) if spec and spec.has_location and spec.origin else None
    return file and file.parent.resolve() / file.name  # Some installers link each file to a cache.


def is_installed(module: str, *, apart_from: Path) -> bool:
    """Whether an installed package provides it. Metadata in the working folder or `apart_from` does not count."""
    top, file, apart_from = module.partition(".")[0], file_of(module), apart_from.resolve()
    if file is None or file.is_relative_to(apart_from):
        return False
    places = [x for x in sys.path if Path(x).resolve() not in (Path.cwd(), apart_from)]

    def holds_it(package: str) -> bool:
        found = importlib.metadata.distributions(name=package, path=places)
        return any(file.is_relative_to(root.resolve()) for x in found for root in _roots(x, top))

    # The name comes first: it is quick, and an editable install lists no modules.
    return (
        top == "jaxrl" or holds_it(top) or any(map(holds_it, importlib.metadata.packages_distributions().get(top, ())))
    )


def _roots(package: importlib.metadata.Distribution, top: str) -> Iterator[Path]:
    """Where its files are: beside its metadata, or for an editable install, in its project's folder."""
    yield from (Path(str(package.locate_file(name))) for name in ("", top))  # Some installers link each package.
    match json.loads(package.read_text("direct_url.json") or "{}"):
        case {"url": str(url), "dir_info": {"editable": True}}:
            yield Path(url2pathname(urlsplit(url).path))


def _on_path(top: str) -> ModuleSpec | None:
    if top in sys.modules:
        return getattr(sys.modules[top], "__spec__", None)
    return importlib.util.find_spec(top)

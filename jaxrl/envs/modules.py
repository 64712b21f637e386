"""Where a module comes from, found without running any of it."""

import importlib.metadata
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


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
    return Path(spec.origin).resolve() if spec and spec.has_location and spec.origin else None


def is_installed(module: str, *, apart_from: Path) -> bool:
    """Whether an installed package provides it. Metadata in the working folder or `apart_from` does not count."""
    top, file, apart_from = module.partition(".")[0], file_of(module), apart_from.resolve()
    if file is None or file.is_relative_to(apart_from):
        return False
    places = [x for x in sys.path if Path(x).resolve() not in (Path.cwd(), apart_from)]

    def is_there(package: str) -> bool:
        return any(True for _ in importlib.metadata.distributions(name=package, path=places))

    # The name comes first: it is quick, and an editable install lists no modules.
    return (
        top == "jaxrl" or is_there(top) or any(map(is_there, importlib.metadata.packages_distributions().get(top, ())))
    )


def _on_path(top: str) -> ModuleSpec | None:
    if top in sys.modules:
        return getattr(sys.modules[top], "__spec__", None)
    return importlib.util.find_spec(top)

"""What the API reference shows."""

import types

import jaxrl as rl
from jaxrl.core.apply import Apply
from jaxrl.core.spaces import Spaces

HANDED_OUT = {"apply": Apply, "env.spaces": Spaces}  # Users never import these, but their code is given them.


def public_names():
    """Each public object, by the name under which a user reaches it."""
    names = {f"rl.{name}": getattr(rl, name) for name in rl.__all__}
    modules = {name: names.pop(name) for name, x in list(names.items()) if isinstance(x, types.ModuleType)}
    return names | {f"{name}.{x}": getattr(module, x) for name, module in modules.items() for x in module.__all__}

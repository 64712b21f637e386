"""Settings and other small records as JSON."""

import json
import os
from typing import Any

import jax
import numpy as np

from jaxrl.errors import UsageError


def to_json(value: Any, what: str, indent: int | None = None) -> str:
    """`value` as JSON, with arrays as numbers or lists and paths as strings. `what` names it in the error."""

    def plain(item: Any) -> Any:
        if isinstance(item, np.generic | np.ndarray | jax.Array):
            return item.tolist()
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        raise UsageError(f"Cannot record {item!r} in {what}. Give numbers, strings, lists and dicts.")

    return json.dumps(value, default=plain, indent=indent)

from collections.abc import Mapping
from typing import Any

from jaxrl.runs.upgrade import keywords


def study(setup: Mapping[str, Any]) -> dict[str, Any]:
    """Today's record of what a study began with. The earlier one had keywords where this describes a whole run."""
    if "run" in setup:
        return dict(setup)
    data = {"data": setup["data"]["contents"]} if "data" in setup else {}
    settings = {"agent": setup["task"]["agent"].rpartition(":")[2], "keywords": keywords(setup["settings"]) | data}
    unknown = ["recipe", "replaced", "init_checksum", *([] if data else ["data"])]
    run = {"settings": settings, "unverified": ["agent", "env", "spaces", "seed", *(f"keywords.{x}" for x in unknown)]}
    return {name: setup[name] for name in ("task", "search", "runs")} | {"run": run}

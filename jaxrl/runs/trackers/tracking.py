"""Sends each of a run's reports and evaluations to its trackers once, across resumes."""

import importlib.util
import json
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jaxrl.files as files
from jaxrl.envs import ids
from jaxrl.errors import UsageError, missing_extra, unknown
from jaxrl.recipes.call import CUSTOM
from jaxrl.runs import logs
from jaxrl.runs.description import Description
from jaxrl.runs.folder import EVALUATION
from jaxrl.runs.json_text import to_json
from jaxrl.runs.trackers.services import SERVICES
from jaxrl.runs.trackers.tracker import Guarded, Tracker, encodable

Trackers = str | type[Tracker] | Sequence[str | type[Tracker]] | None

NAME = "trackers.json"

_KINDS = {"": "steps_per_second", EVALUATION: "mean_return"}
"""The prefix of reports and of evaluations, each with a name that every such row has."""
_ENV_OPTIONS = ("wrappers", "max_episode_steps", "action_mask")


def tracker_classes(track: Trackers) -> list[type[Tracker]]:
    """Those that `train`'s keyword names."""
    return list(dict.fromkeys(map(_tracker_class, track if isinstance(track, list | tuple) else filter(None, [track]))))


def _tracker_class(given: Any) -> type[Tracker]:
    if isinstance(given, str) and ":" not in given:
        if (name := given.strip().lower()) == "tensorboard":
            raise UsageError("TensorBoard's events go into the run's folder. Give tensorboard=True, or --tensorboard.")
        if name not in SERVICES:
            raise unknown("tracker", given, SERVICES)
        if importlib.util.find_spec(name) is None:
            raise missing_extra(f"Tracking with {name}", name)
        return SERVICES[name]
    found = ids.load(given) if isinstance(given, str) else given
    if not (isinstance(found, type) and issubclass(found, Tracker)):
        raise UsageError(
            f'track takes "wandb", "mlflow" or a subclass of rl.Tracker, which it builds; got {given!r:.60}.'
        )
    if found.__init__ is not Tracker.__init__:
        raise UsageError(f"Training builds {found.__name__} itself. Move the code of its __init__ into start(self).")
    return found


class Tracking:
    """The trackers of one run.

    A service cannot forget the rows that a resumed run logs again. So `trackers.json` in the run's folder has, for
    each tracker, the last step of each kind of row that it took. A service that can tell for itself has the last word.
    """

    def __init__(
        self, classes: Sequence[type[Tracker]], described: Description, label: str, folder: Path | None, step: int
    ) -> None:
        self._file = folder / NAME if folder else None
        self._state = (_read(self._file) if step else None) or {"id": uuid.uuid4().hex, "sent": {}}
        self._write()
        env, seed = described.env.get("id") or described.env["name"], described.seed
        own = {"agent": described.agent, "env": env, "env_arguments": described.env["kwargs"], "seed": seed}
        own |= {x: described.env[x] for x in _ENV_OPTIONS if described.env.get(x) not in (None, [])}
        settings = {encodable(str(name)): _plain(x) for name, x in (described.settings["keywords"] | own).items()}
        title = encodable(" ".join(filter(None, [described.agent, env, label])))
        group = f"{title:.119} {described.group}"  # W&B takes 128 characters.
        about: dict[str, Any] = {"id": self._state["id"], "name": f"{title} seed={seed}", "group": group}
        self._trackers: dict[str, Guarded] = {}
        for kind in classes:
            name = f"{kind.__name__} {len(self._trackers)}" if kind.__name__ in self._trackers else kind.__name__
            self._trackers[name] = Guarded(kind(**about, settings=dict(settings), folder=folder, step=step))
            for prefix, always_there in _KINDS.items():
                if (last := self._trackers[name].received_until(prefix + always_there)) is not None:
                    self._state["sent"].setdefault(name, {})[prefix] = last

    def send(self, row: logs.Row, prefix: str = "") -> None:
        """Gives a row to those that have not had its step."""
        for name, guarded in self._trackers.items():
            sent = self._state["sent"].setdefault(name, {})
            if row["step"] > sent.get(prefix, -1) and guarded.log(row, prefix):
                sent[prefix] = row["step"]
                self._write()

    def finish(self, failed: bool) -> None:
        for guarded in self._trackers.values():
            guarded.finish(failed)

    def _write(self) -> None:
        if self._file:
            with files.replacing(self._file) as file:
                file.write(json.dumps(self._state).encode())


def _plain(setting: Any) -> Any:
    """As JSON holds it. An agent that was built by hand can have any object among its settings."""
    try:
        return encodable(setting) if isinstance(setting, str) else json.loads(to_json(setting, "the settings"))
    except (TypeError, ValueError):
        return CUSTOM


def _read(file: Path | None) -> dict[str, Any] | None:
    try:
        state = json.loads(file.read_bytes()) if file else {}
        sent = {name: {kind: int(step) for kind, step in last.items()} for name, last in state["sent"].items()}
        return {"id": uuid.UUID(state["id"]).hex, "sent": sent}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None  # The run then appears anew, with all its history.

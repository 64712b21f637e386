"""Weights & Biases and MLflow. Each reads its address and credentials from its own environment variables."""

import os
import re
import time
import zlib
from typing import Any

from jaxrl.runs.trackers.tracker import Tracker

_LONGEST = 250
"""MLflow's limit on a name."""


class WandB(Tracker):
    """Charts are against `step`. W&B's own counter cannot take an evaluation at a step that it has passed."""

    def start(self) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "jaxrl"),
            group=os.environ.get("WANDB_RUN_GROUP", self.group),
            id=self.id,
            name=self.name,
            config=self.settings,
            resume="allow",
            reinit="create_new",  # A sweep has many open at once.
        )
        self._run.define_metric("*", step_metric="step")

    def received_until(self, name: str) -> int | None:
        return None if self._run.offline or self._run.resumed else -1  # Offline folders are joined when synced.

    def log(self, step: int, values: dict[str, Any]) -> None:
        import wandb

        row: dict[str, Any] = {"step": step}
        for name, x in values.items():
            own = f"learner/{name}" if name[:1] in ("", "_") else name  # W&B drops, hides or overwrites such names.
            row[own] = wandb.Histogram(np_histogram=(x["counts"], x["edges"])) if isinstance(x, dict) else x
        self._run.log(row)

    def finish(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


class MLflow(Tracker):
    """MLflow chooses a run's id, so ours is a tag, by which a resumed run is found. It has no histograms."""

    def start(self) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self._client = client = MlflowClient()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "jaxrl")
        experiment = (
            found.experiment_id if (found := client.get_experiment_by_name(name)) else client.create_experiment(name)
        )
        if earlier := client.search_runs([experiment], f"tags.jaxrl_id = '{self.id}'"):
            self._run = earlier[0].info.run_id
            client.update_run(self._run, "RUNNING")
            return
        tags = {"jaxrl_id": self.id, "group": self.group}
        self._run = client.create_run(experiment, tags=tags, run_name=self.name[:_LONGEST]).info.run_id
        client.log_batch(self._run, params=[Param(_legal(key), str(x)) for key, x in self.settings.items()])

    def received_until(self, name: str) -> int | None:
        return max((x.step for x in self._client.get_metric_history(self._run, _legal(name))), default=-1)

    def log(self, step: int, values: dict[str, Any]) -> None:
        from mlflow.entities import Metric

        now = time.time_ns() // 10**6
        metrics = [Metric(_legal(name), float(x), now, step) for name, x in values.items() if not isinstance(x, dict)]
        self._client.log_batch(self._run, metrics)

    def finish(self, failed: bool) -> None:
        self._client.set_terminated(self._run, "FAILED" if failed else "FINISHED")


def _legal(name: str) -> str:
    """MLflow takes only what could be a relative path. A changed name ends in a checksum, so that no two merge."""
    parts = (part.rstrip(". ") for part in re.sub(r"[^/\w.\- ]", "_", name).split("/"))
    legal = "/".join(re.sub(r"^\.\.", "__", part) for part in parts if part)
    return name if name and name == legal[:_LONGEST] else f"{legal[: _LONGEST - 9]}_{zlib.crc32(name.encode()):08x}"


SERVICES: dict[str, type[Tracker]] = {"wandb": WandB, "mlflow": MLflow}
"""Each by the name of its package, which is that of its extra too."""

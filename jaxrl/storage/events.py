"""Rows of metrics as TensorBoard events."""

import struct
import time
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.storage import files
from jaxrl.storage.logs import Row


class EventFile:
    """A new event file in `folder`. TensorBoard hides what earlier files hold from `purge_step` on.

    Events are appended at once. tensorboardX's own writer queues them for a thread, so that a kill loses some,
    and a full disk ends the thread and blocks training on the queue.
    """

    def __init__(self, folder: Path, purge_step: int) -> None:
        from tensorboardX.proto.event_pb2 import SessionLog

        folder.mkdir(exist_ok=True)
        self.path = folder / f"events.out.tfevents.{time.time_ns()}"
        self._append(file_version="brain.Event:2")
        self._append(step=purge_step, session_log=SessionLog(status=SessionLog.START))

    def write(self, row: Row, prefix: str = "") -> None:
        """Adds the row's numbers and histograms, and leaves out everything else."""
        values: list[dict[str, Any]] = []
        for name, value in row.items():
            if isinstance(value, int | float) and name != "step":
                values.append({"tag": prefix + name, "simple_value": value})
            elif isinstance(value, dict) and value.get("counts") and "edges" in value:
                values.append({"tag": prefix + name, "histo": _histogram(value["counts"], value["edges"])})
        self._append(step=row["step"], summary={"value": values})

    def _append(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c

        event = Event(wall_time=time.time(), **fields).SerializeToString()
        parts = struct.pack("<Q", len(event)), event
        files.append(self.path, b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))


def _histogram(counts: list[int], edges: list[float]) -> dict[str, Any]:
    centers = np.add(edges[:-1], edges[1:]) / 2
    moments = {"num": sum(counts), "sum": centers @ counts, "sum_squares": centers**2 @ counts}
    return {"min": edges[0], "max": edges[-1], "bucket_limit": edges[1:], "bucket": counts} | moments

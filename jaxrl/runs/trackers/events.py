"""Rows of metrics as TensorBoard events."""

import struct
import time
from typing import Any

import numpy as np

import jaxrl.files as files
from jaxrl.runs.trackers.tracker import Tracker


class TensorBoard(Tracker):
    """A new event file in `folder`. TensorBoard hides what earlier files hold from `step` on.

    Events are appended at once. tensorboardX's own writer queues them for a thread, so that a kill loses some,
    and a full disk ends the thread and blocks training on the queue.
    """

    def start(self) -> None:
        from tensorboardX.proto.event_pb2 import SessionLog

        assert self.folder
        self.folder.mkdir(exist_ok=True)
        self._path = self.folder / f"events.out.tfevents.{time.time_ns()}"
        self._append(file_version="brain.Event:2")
        self._append(step=self.step, session_log=SessionLog(status=SessionLog.START))

    def log(self, step: int, values: dict[str, Any]) -> None:
        entries = [
            {"tag": name}
            | ({"histo": _histogram(x["counts"], x["edges"])} if isinstance(x, dict) else {"simple_value": x})
            for name, x in values.items()
        ]
        self._append(step=step, summary={"value": entries})

    def _append(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c

        event = Event(wall_time=time.time(), **fields).SerializeToString()
        parts = struct.pack("<Q", len(event)), event
        files.append(self._path, b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))


def _histogram(counts: list[int], edges: list[float]) -> dict[str, Any]:
    centers = np.add(edges[:-1], edges[1:]) / 2
    moments = {"num": sum(counts), "sum": centers @ counts, "sum_squares": centers**2 @ counts}
    return {"min": edges[0], "max": edges[-1], "bucket_limit": edges[1:], "bucket": counts} | moments

"""Run folders, checkpoints and logs. Storage knows arrays and JSON, and nothing of agents or environments."""

from jaxrl.storage.checkpoint import FORMAT_VERSION, Checkpoint, DamagedCheckpoint, save
from jaxrl.storage.folder import RunFolder, RunWriter

__all__ = ["FORMAT_VERSION", "Checkpoint", "DamagedCheckpoint", "RunFolder", "RunWriter", "save"]

"""Run folders, with their checkpoints and logs."""

from jaxrl.storage.checkpoint import FORMAT_VERSION, Checkpoint, DamagedCheckpoint, save
from jaxrl.storage.folder import RunFolder, RunWriter

__all__ = ["FORMAT_VERSION", "Checkpoint", "DamagedCheckpoint", "RunFolder", "RunWriter", "save"]

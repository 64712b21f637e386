"""Run folders: what describes a run, its checkpoints and logs, and the way back to an agent."""

"""Buffers of experience, as pytrees with pure methods."""

from jaxrl.memory.episode_ring import EpisodeRing
from jaxrl.memory.episodes import EpisodeMemory
from jaxrl.memory.priorities import SumTree
from jaxrl.memory.ring import Ring
from jaxrl.names import public_names

__all__ = public_names(globals())

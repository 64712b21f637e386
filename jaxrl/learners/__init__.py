"""What turns a batch into new params. `Minimize` takes gradient steps, and the rest compose it."""

from jaxrl.learners.adapt_kl import AdaptKL
from jaxrl.learners.advantages import Advantages
from jaxrl.learners.compose import Chain, Every, Rewrite
from jaxrl.learners.episodes import Episodes
from jaxrl.learners.epochs import Epochs
from jaxrl.learners.minimize import Minimize
from jaxrl.learners.polyak import Polyak
from jaxrl.learners.replay import Replay
from jaxrl.learners.track import Track, TrackReturns
from jaxrl.learners.trust_region import TrustRegion
from jaxrl.learners.windows import NStep, Recent

__all__ = [
    "AdaptKL",
    "Advantages",
    "Chain",
    "Episodes",
    "Epochs",
    "Every",
    "Minimize",
    "NStep",
    "Polyak",
    "Recent",
    "Replay",
    "Rewrite",
    "Track",
    "TrackReturns",
    "TrustRegion",
]

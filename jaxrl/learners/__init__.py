"""What turns a batch into new params. `Minimize` takes gradient steps, and the rest compose it."""

from jaxrl.learners.adapt_kl import AdaptKL
from jaxrl.learners.advantages import Advantages
from jaxrl.learners.compose import Chain, Every, Rewrite
from jaxrl.learners.curious import Curious
from jaxrl.learners.episode_replay import EpisodeReplay
from jaxrl.learners.episodes import Episodes
from jaxrl.learners.epochs import Epochs
from jaxrl.learners.global_local import global_local_step
from jaxrl.learners.hindsight import Hindsight
from jaxrl.learners.minimize import Minimize
from jaxrl.learners.polyak import Polyak
from jaxrl.learners.q_lambda import QLambda
from jaxrl.learners.replay import Replay
from jaxrl.learners.server import ParameterServer
from jaxrl.learners.track import Track, TrackReturns
from jaxrl.learners.trust_region import TrustRegion
from jaxrl.learners.unit_norm import unit_norm
from jaxrl.learners.vtrace import VTrace
from jaxrl.learners.windows import NStep, Recent
from jaxrl.learners.workers import Gradient, Workers

__all__ = [
    "AdaptKL",
    "Advantages",
    "Chain",
    "Curious",
    "EpisodeReplay",
    "Episodes",
    "Epochs",
    "Every",
    "Gradient",
    "Hindsight",
    "Minimize",
    "NStep",
    "ParameterServer",
    "Polyak",
    "QLambda",
    "Recent",
    "Replay",
    "Rewrite",
    "Track",
    "TrackReturns",
    "TrustRegion",
    "VTrace",
    "Workers",
    "global_local_step",
    "unit_norm",
]

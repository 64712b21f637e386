"""Transition, Network, Objective, Learner and Agent: the types that everything else composes."""

from jaxrl.core.agent import Actor, Agent, select_rows
from jaxrl.core.apply import Apply, Composite, named_key
from jaxrl.core.learner import MAX_STEP, Learner, TrainState, read_slot
from jaxrl.core.network import Network, Scalar
from jaxrl.core.objective import Objective, fill_padding, is_distribution
from jaxrl.core.offline import OfflineAgent
from jaxrl.core.sharding import spread
from jaxrl.core.spaces import ACHIEVED, ACTION_MASK, DESIRED, STATE, Choice, Range, Spaces
from jaxrl.core.struct import Struct, parts
from jaxrl.core.summaries import Aux, masked_mean
from jaxrl.core.transition import Transition, same_rows
from jaxrl.core.types import Float, Metrics, Params, State, Tree
from jaxrl.core.view import View, ViewLike
from jaxrl.names import public_names

__all__ = public_names(globals())

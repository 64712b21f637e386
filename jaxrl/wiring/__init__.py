"""What surrounds an algorithm: shared keywords, default networks, and functions from an `Agent` to an `Agent`."""

from jaxrl.core.view import reward_scale
from jaxrl.names import public_names
from jaxrl.wiring.assemble import off_policy, offline, on_policy
from jaxrl.wiring.curiosity import curious
from jaxrl.wiring.declarations import ignores, uses
from jaxrl.wiring.groups import Common, Joint, Offline, OfflineQ, OffPolicy, OnPolicy, OnPolicyQ, Soft, SoftNormed
from jaxrl.wiring.named_networks import Networks, networks
from jaxrl.wiring.normalize import normalized, with_network
from jaxrl.wiring.optimizers import optimizer
from jaxrl.wiring.replay import on_batches, with_replay, with_warmup
from jaxrl.wiring.torsos import Torso, torso, with_torso

__all__ = public_names(globals())

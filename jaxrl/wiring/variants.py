"""The keywords that turn soft actor-critic into REDQ, DroQ, TQC and CrossQ."""

from jaxrl.core.learner import Learner
from jaxrl.core.objective import Objective
from jaxrl.core.spaces import Spaces
from jaxrl.errors import UsageError
from jaxrl.networks import MLP, action_values
from jaxrl.networks.heads import HaikuFunction
from jaxrl.objectives.value.cross_td import CrossTD
from jaxrl.objectives.value.quantile_td import QuantileTD
from jaxrl.objectives.value.soft_td import SoftTD
from jaxrl.settings.keywords import count, setting
from jaxrl.wiring.declarations import ignores
from jaxrl.wiring.groups import Soft


class SoftVariants(Soft):
    """`Soft`, with the keywords that change the critic of `sac`. At their defaults they change nothing."""

    subset: int | None = count(default=None, help="Bootstrap from the minimum over this many random members.")
    dropout: float = setting(default=0.0, help="The critic's dropout rate.", low=0, high=0.99, unless="critic")
    batch_norm: bool = setting(default=False, help="Use BatchNorm in place of LayerNorm and a target network.")
    quantiles: int = count(
        default=0, help="Quantiles that each critic predicts; 0 for a plain value.", low=0, high=1024
    )
    drop: int = count(default=2, help="Highest target quantiles dropped per critic.", low=0, needs="quantiles")

    def critic_body(self) -> MLP:
        norms = {"layer_norm": self.layer_norm and not self.batch_norm, "batch_norm": self.batch_norm}
        return MLP(self.hidden, self.activation, dropout=self.dropout, **norms)

    def critic_head(self, spaces: Spaces, body: MLP) -> HaikuFunction:
        """`action_values`, with these `quantiles`."""
        given = [name for name in ("batch_norm", "quantiles", "subset") if getattr(self, name)]
        if len(given) > 1 or (spaces.discrete and (self.batch_norm or self.quantiles)):
            raise UsageError(
                f"sac takes one of batch_norm, quantiles and subset, the first two for Box actions; got {given}."
            )
        return action_values(spaces, body, quantiles=self.quantiles)

    def varied(self, td: SoftTD, follow: Learner) -> tuple[Objective, list[Learner]]:
        """The variant's critic loss, and the learner that moves its target network, if it has one."""
        if self.critic and self.critic_loss:
            ignores("quantiles", since="the critic and its loss are your own")
        if self.batch_norm:
            ignores("tau", "layer_norm", since="batch_norm takes the place of LayerNorm and of a target network")
            return CrossTD(td.policy, td.critic, alpha=td.alpha, gamma=td.gamma), []
        if self.quantiles:
            loss = QuantileTD(td.policy, td.critic, td.target, alpha=td.alpha, gamma=td.gamma, drop=self.drop)
            return loss, [follow]
        return td.replace(subset=self.subset), [follow]

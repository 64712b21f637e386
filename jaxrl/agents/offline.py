"""What the recipes that learn from a data set share."""

import dataclasses
from typing import ClassVar

from jaxrl.agents.networks import Networks
from jaxrl.agents.normalize import Normalized
from jaxrl.agents.settings import Settings
from jaxrl.core.agent import Actor, Agent
from jaxrl.core.errors import UsageError
from jaxrl.core.keywords import Rule, count, setting
from jaxrl.core.learner import Learner
from jaxrl.core.offline import OfflineAgent
from jaxrl.learners import Chain, Rewrite
from jaxrl.networks import MLP


class OfflineSettings(Settings):
    """What recipes that learn from a data set take. A keyword that is redeclared as a `ClassVar` is withdrawn."""

    batch_size: int = count(default=256, help="Transitions per gradient step.")
    num_envs: ClassVar[int] = 1  # type: ignore[misc]
    curiosity: ClassVar[bool] = False  # type: ignore[misc]
    curiosity_weight: ClassVar[float] = 0.0  # type: ignore[misc]
    curiosity_rate: ClassVar[float] = 0.0  # type: ignore[misc]
    curiosity_size: ClassVar[int] = 0  # type: ignore[misc]

    @classmethod
    def rules(cls) -> dict[str, Rule]:  # type: ignore[override]
        offered = {field.name for field in dataclasses.fields(cls)}
        return {name: rule for name, rule in super().rules().items() if name in offered}


class OfflineQSettings(OfflineSettings):
    """What those with an ensemble of action-value critics take."""

    critics: int = count(default=2, help="Members of the critic ensemble.", high=1024)
    tau: float = setting(default=0.005, help="How far target networks move per update.", low=0, high=1)
    layer_norm: bool = setting(default=False, help="Put LayerNorm in the critic.")

    def critic_body(self) -> MLP:
        return MLP(self.hidden, self.activation, layer_norm=self.layer_norm)


def offline(s: OfflineSettings, n: Networks, actor: Actor, learner: Learner, *, horizon: int = 1) -> Agent:
    """An agent that gives `learner` batches of the data, in windows of `horizon` steps."""
    if s.batch_size % horizon:
        raise UsageError(f"batch_size={s.batch_size} does not split into windows of horizon={horizon}. Change one.")
    actor = n.encoded(actor)
    if s.normalize:
        # No acting has seen other statistics, so they come first and cover the batch.
        normalizer = n.normalizer.replace(reward_gamma=0.0)
        actor = Normalized(actor, normalizer)
        learner = Chain(normalizer.tracking(Chain()), Rewrite(normalizer.batch, learner))
    windows = s.batch_size // horizon
    return OfflineAgent(
        spaces=n.spaces, networks=n.examples, actor=actor, learner=learner, num_envs=windows, horizon=horizon
    )

"""Methods that are `sac` with other defaults."""

from jaxrl.agents.recipe import BOUNDED, BOUNDED_OR_DISCRETE
from jaxrl.agents.sac import SACSettings, sac


class PublishedSettings(SACSettings):
    """SAC as its paper ran it, which is where the papers below start from."""

    hidden: tuple[int, ...] = (256, 256)
    learning_rate: float = 3e-4
    batch_size: int = 256
    updates: int = 1
    tau: float = 0.005
    n_step: int = 1
    layer_norm: bool = False
    alpha: float = 1.0


class REDQSettings(PublishedSettings):
    critics: int = 10
    subset: int | None = 2
    reduce: str = "mean"
    updates: int = 20
    policy_delay: int = 20


class DroQSettings(REDQSettings):
    critics: int = 2
    subset: int | None = None
    dropout: float = 0.01
    layer_norm: bool = True


class TQCSettings(PublishedSettings):
    critics: int = 5
    quantiles: int = 25
    reduce: str = "mean"


class CrossQSettings(PublishedSettings):
    batch_norm: bool = True
    learning_rate: float = 1e-3
    momentum: float = 0.5
    policy_delay: int = 3


redq = sac.variant(
    "redq", REDQSettings, BOUNDED_OR_DISCRETE, "REDQ (Chen et al. 2021): many updates, and random pairs of ten critics."
)
droq = sac.variant(
    "droq", DroQSettings, BOUNDED_OR_DISCRETE, "DroQ (Hiraoka et al. 2022): many updates, with dropout and LayerNorm."
)
tqc = sac.variant("tqc", TQCSettings, BOUNDED, "TQC (Kuznetsov et al. 2020): quantile critics, truncated at the top.")
crossq = sac.variant("crossq", CrossQSettings, BOUNDED, "CrossQ (Bhatt et al. 2024): BatchNorm, and no target network.")

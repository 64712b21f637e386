"""Methods that are `sac` with other defaults."""

from typing import Any

import jaxrl as rl

sac: Any = rl.agents.sac  # type: ignore[has-type]  # mypy reads this while `agents` is half imported.

PUBLISHED = {
    "hidden": (256, 256),
    "learning_rate": 3e-4,
    "batch_size": 256,
    "updates": 1,
    "tau": 0.005,
    "layer_norm": False,
    "alpha": 1.0,
}
"""SAC as its paper ran it, which is where the papers below start from."""

MANY_UPDATES = PUBLISHED | {"reduce": "mean", "updates": 20, "policy_delay": 20}


@rl.recipe(extends=sac, defaults=MANY_UPDATES | {"critics": 10, "subset": 2})
def redq(spaces: rl.Spaces, **settings: Any) -> rl.Agent:
    """REDQ (Chen et al. 2021): many updates, and random pairs of ten critics."""
    return sac(spaces, **settings)


@rl.recipe(extends=sac, defaults=MANY_UPDATES | {"dropout": 0.01, "layer_norm": True})
def droq(spaces: rl.Spaces, **settings: Any) -> rl.Agent:
    """DroQ (Hiraoka et al. 2022): many updates, with dropout and LayerNorm."""
    return sac(spaces, **settings)


@rl.recipe(extends=sac, takes="bounded", defaults=PUBLISHED | {"critics": 5, "quantiles": 25, "reduce": "mean"})
def tqc(spaces: rl.Spaces, **settings: Any) -> rl.Agent:
    """TQC (Kuznetsov et al. 2020): quantile critics, truncated at the top."""
    return sac(spaces, **settings)


@rl.recipe(
    extends=sac,
    takes="bounded",
    defaults=PUBLISHED | {"batch_norm": True, "learning_rate": 1e-3, "momentum": 0.5, "policy_delay": 3},
)
def crossq(spaces: rl.Spaces, **settings: Any) -> rl.Agent:
    """CrossQ (Bhatt et al. 2024): BatchNorm, and no target network."""
    return sac(spaces, **settings)

"""Brings the folders of earlier releases into today's form. No other code knows that there were any."""

from collections.abc import Mapping
from typing import Any

_ADDED: dict[tuple[str, ...], dict[str, Any]] = {
    ("normalize", "critic_only"): {"obs_scaling": "clipped", "pad_images": False},
    ("curiosity_rate",): {"curiosity_model": "icm"},
    ("curiosity_rate", "horizon"): {"reward_clip": 10.0},
    ("recurrent",): {"dilated_pool": "mean"},
    ("capacity", "n_step"): {
        **{"recurrent": None, "recurrent_size": 64, "sequence_length": 16, "burn_in": 8, "hindsight": 0},
        **{"data_fraction": None, "previous_action": False, "previous_reward": False, "stored_bonus": True},
        "dilated_pool": "mean",
    },
    ("n_step", "alpha"): {"window_entropy": False},
    ("n_step", "dueling"): {"quantiles": 0},
    ("goal_steps", "random_goals"): {"goal_size": 0, "hold_steps": 1, "judge_random": False},
    ("target_kl", "minibatches"): {"per_episode": True},
}
"""What a run of the first release had for the keywords that came later, by those that mark its kind of recipe."""


def keywords(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Today's keywords, from all those that a run or a study recorded."""
    found = dict(recorded)
    for marks, added in _ADDED.items() if "obs_scaling" not in recorded else ():
        found |= {name: x for name, x in added.items() if name not in found and recorded.keys() >= {*marks}}
    return found


def manifest(old: dict[str, Any]) -> dict[str, Any]:
    """Today's `run.json`, from one of format 1."""
    settings = dict(old["settings"])
    if isinstance(settings.get("keywords"), dict):
        settings["keywords"] = keywords(settings["keywords"])
    return {name: x for name, x in old.items() if name != "defaults"} | {"settings": settings}

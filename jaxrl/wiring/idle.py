"""Declares which of the groups' keywords have no effect, given the networks that an agent has."""

from collections.abc import Collection, Mapping
from typing import Any

from jaxrl.core import Spaces
from jaxrl.wiring.declarations import ignores, uses
from jaxrl.wiring.groups import Common, Joint, OffPolicy, OnPolicy, OnPolicyQ, Recurrent, Rollouts


def declare_idle(s: Common, spaces: Spaces, roles: Collection[str], own: Mapping[str, Any], *, recurrent: bool) -> None:
    """For the conditions that a keyword's `needs` and `unless` cannot state. `own` holds the user's networks."""
    uses(*own)
    default = {role for role in roles if role not in own}
    shaping = {name for role in default for name in s.shaping(role)}
    if recurrent:  # The layer before the core is the policy's kind, at the first width of `hidden`.
        shaping |= {"hidden", *s.shaping("policy")} - {"policy_hidden"}
    ignores(*{x for role in own for x in s.shaping(role)} - shaping, since="the networks that it shapes are your own")
    if isinstance(s, OnPolicy) and ("policy" in own or not spaces.action_size):
        ignores("std", since="the policy is your own" if "policy" in own else "the actions are discrete")
    if isinstance(s, Joint | OnPolicyQ) and s.horizon == 1:
        ignores("lam", since="a rollout has one step")
    if isinstance(s, Recurrent) and callable(s.recurrent):
        ignores("recurrent_size", since="the core is your own")
    if isinstance(s, OffPolicy) and not recurrent:
        ignores("sequence_length", "burn_in", since="recurrent is not set")
    if isinstance(s, Rollouts) and recurrent and getattr(s, "minibatches", 1) > s.num_envs:
        ignores("minibatches", since=f"sequences stay whole, which allows at most num_envs={s.num_envs} of them")

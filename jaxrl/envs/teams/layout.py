"""The keys of a joint observation. Workers import this, so it needs no JAX.

An action mask is under its usual key with a row for each agent, so the loop checks it as it does any other. The joint
action is a tuple of the agents' actions.
"""

OWN = "own"
"""The agents' observations, stacked and without their masks."""

GLOBAL = "global"
"""The environment's global state, if it has one and a critic reads it."""

REPORT = "report"
"""Floats for each agent: whether it acts next, its last reward, whether it just terminated, and its signals."""

PRESENT, REWARD, TERMINATED, SIGNALS = range(4)

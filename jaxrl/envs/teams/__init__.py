"""Environments with several agents, who share one policy.

The loop never meets a team. It steps the team's *joint* environment, an ordinary one whose observation holds every
agent's and whose reward adds up to their mean return. The agent is wrapped to match: it splits each joint observation
and trajectory into a row for every agent. Nothing is imported here, so that workers start without JAX.
"""

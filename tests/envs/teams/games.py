"""Small PettingZoo games whose every number is known."""

from typing import ClassVar

import numpy as np
import pettingzoo
from gymnasium.spaces import Box, Dict, Discrete


class Shifts(pettingzoo.ParallelEnv):
    """`early` terminates on step 2, `late` joins on step 3, `never` stays away, and the rest are truncated on step 5.

    An agent observes its number and the time, and is paid its number for each step that it takes.
    """

    metadata: ClassVar = {"name": "shifts", "render_modes": ["rgb_array"], "render_fps": 10}
    possible_agents: ClassVar = ["early", "whole", "late", "never"]

    def __init__(self, masks=None, fault=None, render_mode=None):
        self.masks, self.fault, self.render_mode = masks, fault, render_mode

    def observation_space(self, agent):
        own = Box(0, 9, (2,))
        return Dict(observation=own, action_mask=Box(0, 1, (3,), np.int8)) if self.masks == "obs" else own

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, ["early", "whole"]
        return self._observe(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        assert not self.masks or all(action == self.t % 3 for action in actions.values())
        self.t += 1
        everyone = self.agents + ["stranger" if self.fault == "stranger" else "late"] * (self.t == 3)
        rewards = {agent: self._number(agent) if agent in actions else 0 for agent in everyone}
        terminations = {agent: agent == "early" and self.t == 2 for agent in everyone}
        truncations = dict.fromkeys(everyone, self.t == 5)
        self.agents = [agent for agent in everyone if not (terminations[agent] or truncations[agent])]
        obs, infos = self._observe(self.agents if self.fault == "no last obs" else everyone)
        return obs, rewards, terminations, truncations, infos

    def state(self):
        return np.full(3, 100.0 + self.t)

    def render(self):
        return np.full((16, 16, 3), 40 * self.t, np.uint8)

    def _number(self, agent):
        return [*self.possible_agents, "stranger"].index(agent) + 1

    def _observe(self, agents):
        obs = {agent: np.array([self._number(agent), self.t], np.float32) for agent in agents}
        infos = {agent: {"number": self._number(agent)} for agent in agents}
        for agent in agents if self.masks else ():
            mask = np.eye(3, dtype=np.int8)[self.t % 3] * (agent in self.agents)
            if self.masks == "obs":
                obs[agent] = {"observation": obs[agent], "action_mask": mask}
            else:
                infos[agent]["action_mask"] = mask
        return obs, infos


class Cues(pettingzoo.ParallelEnv):
    """For one step, each agent is paid 1 for repeating its own cue. It has no `state`."""

    metadata: ClassVar = {"name": "cues"}

    def __init__(self, size=2):
        self.possible_agents = list(range(size))

    def observation_space(self, agent):
        return Discrete(3, start=1)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        self.cues = dict(enumerate(np.random.default_rng(seed).integers(1, 4, len(self.agents))))
        return self.cues, {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards, self.agents = {agent: float(actions[agent] == cue) for agent, cue in self.cues.items()}, []
        return {}, rewards, dict.fromkeys(actions, True), dict.fromkeys(actions, False), {}

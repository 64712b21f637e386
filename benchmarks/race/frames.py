"""A Gymnasium environment with Atari's shapes that costs almost nothing to step, so that the time is the agent's."""

import gymnasium
import numpy as np


class Frames(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)
    pattern = np.random.default_rng(0).integers(256, size=(4, 84, 84), dtype=np.uint8)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.shift = 0
        return self.pattern.copy(), {}

    def step(self, action: int) -> tuple:
        self.shift = (self.shift + int(action) + 1) % 256
        return self.pattern + np.uint8(self.shift), float(self.shift % 2), False, False, {}


gymnasium.register("Frames-v0", Frames, max_episode_steps=50)

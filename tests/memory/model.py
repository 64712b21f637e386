"""A plain Python model of `EpisodeRing`, and random streams to feed both."""

import numpy as np

import jaxrl as rl


def stream(seed, length, width, ending=0.2):
    """Each observation is a new number, and is the reward of the step that leads to it. Some steps are masked, and some
    start afresh without a flag, as after a restart."""
    rng = np.random.default_rng(seed)
    next_obs = 2.0 + 2 * np.arange(length * width, dtype=np.float32).reshape(length, width)
    terminated, truncated, restart = rng.random((3, length, width)) < ending / 3
    mask, obs, now = rng.random((length, width)) < 0.85, next_obs - 1, np.full(width, np.nan)
    for t in range(length):
        obs[t] = np.where(np.isnan(now) | restart[t], obs[t], now)
        now = np.where(mask[t], np.where(terminated[t] | truncated[t], np.nan, next_obs[t]), now)
    return rl.Transition(obs, obs.astype(np.int32), next_obs, next_obs, terminated, truncated, {"mask": mask})


def episodes(trajectory, rows):
    """What lanes of `rows` rows still hold: a list of steps for each episode, and whether its first step is there."""
    found = []
    for lane in range(trajectory.shape[1]):
        written, last = [], None
        for t in np.flatnonzero(trajectory.extras["mask"][:, lane]):
            step = trajectory[t, lane]
            if last is None or last.terminated or last.truncated or last.next_obs != step.obs:
                written.append(None)
            written.append(last := step)
        for index, step in enumerate(written[-rows:]):
            if step is None or index == 0:
                found.append(([], step is None))
            else:
                found[-1][0].append(step)
    return [(steps, whole) for steps, whole in found if steps]

import gymnasium
import numpy as np
import pytest

from jaxrl.envs.registry import TASKS, original_of


@pytest.mark.parametrize("name", [name for name in TASKS if original_of(name)])
def test_a_twin_looks_like_its_original_after_the_same_step(name, monkeypatch):
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    twin, original = (gymnasium.make(x, render_mode="rgb_array") for x in (name, original_of(name)))
    with twin, original:
        twin.reset(seed=0), original.reset(seed=0)
        original.unwrapped.state, before = np.array(twin.unwrapped.state, float), twin.render()
        for _ in range(5):
            for env in (twin, original):
                env.step(np.ones(env.action_space.shape, env.action_space.dtype)[()])
        moved, apart = (np.count_nonzero(twin.render() != frame) for frame in (before, original.render()))
    assert apart < 0.05 * moved

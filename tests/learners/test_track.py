import numpy as np

import jaxrl as rl
from tests.learners.support import close, counter, learn


def test_moments_are_of_real_steps_per_entry_or_pooled():
    def pair(batch):
        return {"pair": batch.obs[..., None] * np.array([1, 3])}

    path = counter(4, mask=[1, 1, 0, 1])
    learner = rl.Chain(rl.Track(pair, name="apart"), rl.Track(pair, name="pooled", pooled=True))
    state = learn(learner, path[:2], path[2:])[0].state
    values, apart, pooled = np.array([[0, 0], [1, 3], [3, 9]]), state["apart"]["pair"], state["pooled"]["pair"]
    close([apart.mean, apart.variance], [values.mean(0), values.var(0, ddof=1)])
    close([pooled.mean, pooled.variance], [values.mean(), values.var(ddof=1)])


def test_returns_carry_over_rollouts_and_restart_with_episodes():
    path = counter(4, reward=1, truncated=[0, 0, 1, 0])
    moments = learn(rl.TrackReturns(gamma=0.5), path[:2], path[2:])[0].state["returns"]
    returns = [1, 1.5, 1.75, 1]
    close([moments.count, moments.mean, moments.variance], [4, np.mean(returns), np.var(returns, ddof=1)])

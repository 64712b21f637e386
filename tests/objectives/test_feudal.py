import jax
import numpy as np
import pytest

from jaxrl.errors import UsageError
from jaxrl.objectives.policy.manager_loss import ManagerLoss
from jaxrl.ops import intrinsic_reward, pool_goals
from tests.objectives.tables import all_finite, batch_of, close, floats, run, table

LOSS = ManagerLoss(table("manager"))
BATCH = batch_of(1, displacement=floats([[3, 4]]), advantage=floats([2]))


def test_the_manager_turns_its_goal_toward_a_move_that_paid():
    loss, _, grads = run(LOSS, BATCH, manager=[[1, 0]])
    close(loss, -1.2)
    close(grads["manager"], [[0, -1.6]])


@pytest.mark.parametrize("goal, displacement", [([[0, 0]], [[3, 4]]), ([[1, 0]], [[0, 0]])])
def test_a_zero_vector_has_cosine_zero_and_a_finite_gradient(goal, displacement):
    loss, _, grads = run(LOSS, BATCH.with_extras(displacement=floats(displacement)), manager=goal)
    assert loss == 0 and all_finite(grads)


def test_goals_of_another_size_are_refused():
    with pytest.raises(UsageError, match="Network 'manager'"):
        run(LOSS, BATCH, manager=[[1]])


def test_worked_intrinsic_rewards():
    def windows(x):
        padded = np.pad(x, ((2, 0), (0, 0)))
        return np.stack([padded[t : t + 2] for t in range(3)])

    states, goals = floats([[0, 0], [1, 0], [1, 1]]), floats([[1, 0], [0, 1], [-1, 0]])
    close(jax.jit(intrinsic_reward)(states, windows(states), windows(goals)), [0, 0.5, 0.8535534])


def test_one_earlier_state_for_each_sample_is_not_taken_for_a_window():
    with pytest.raises(UsageError, match=r"states and goals of shape \[..., c, n\].*\(3, 2\)"):
        intrinsic_reward(*np.zeros((3, 3, 2)))


def test_pooling_sums_goals_and_passes_no_gradient_to_the_manager():
    pooled, slope = jax.jvp(pool_goals, [floats([[1, 0], [1, 2]])], [floats(np.ones((2, 2)))])
    close(pooled, [2, 2])
    close(slope, [0, 0])

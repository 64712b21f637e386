"""The maze2d tasks and their data, against MuJoCo and against what is published of D4RL's."""

import jax
import numpy as np
import pytest

from benchmarks.returns.maze2d import Medium, UMaze
from benchmarks.returns.maze2d_data import scripted_returns, wander


@pytest.fixture(scope="module")
def data():
    return wander(UMaze(), balls=10, steps=10_000)


def test_a_step_is_mujocos_in_the_open_and_against_walls_and_corners():
    mujoco, env, rng = pytest.importorskip("mujoco"), Medium(), np.random.default_rng(0)
    boxes = "".join(f'<geom type="box" pos="{x + 1} {y + 1} 0" size=".5 .5 .2"/>' for x, y in np.argwhere(env.walls))
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <option timestep="0.01" gravity="0 0 0"/>
          <default><joint type="slide" damping="1"/><geom condim="1"/><motor gear="100"/></default>
          <worldbody>
            {boxes}
            <body pos="1.2 1.2 0">
              <geom size="0.1" margin="0.002"/><joint name="x" axis="1 0 0"/><joint name="y" axis="0 1 0"/>
            </body>
          </worldbody>
          <actuator><motor joint="x"/><motor joint="y"/></actuator>
        </mujoco>""")
    sim, rows = mujoco.MjData(model), []
    sim.qpos = 3, 3
    for action in np.clip(rng.normal(size=(400, 2)), -1, 1).repeat(50, 0):
        before = np.r_[sim.qpos, sim.qvel]
        sim.qvel, sim.ctrl = np.clip(sim.qvel, -5, 5), action
        mujoco.mj_step(model, sim)
        rows.append((before, action, np.r_[sim.qpos, sim.qvel], sim.ncon))
    before, actions, after, contacts = map(np.array, zip(*rows, strict=True))

    assert np.bincount(contacts)[:3].min() > 1000
    ours = jax.jit(jax.vmap(env.step, (0, 0, None)))(before, actions, None)[0]
    np.testing.assert_allclose(ours, after, atol=2e-3)


def test_the_data_has_episodes_as_long_as_d4rls(data):
    # The released file has 12,459 in a million steps.
    assert data["truncated"].mean() == pytest.approx(0.012459, rel=0.05)


def test_the_data_is_one_unbroken_path_for_each_ball_and_is_paid_at_the_goal(data):
    obs, next_obs = (data[name].reshape(10, -1, 4) for name in ("obs", "next_obs"))
    np.testing.assert_array_equal(obs[:, 1:], next_obs[:, :-1])
    np.testing.assert_array_equal(data["reward"], np.linalg.norm(data["next_obs"][:, :2] - 1, axis=1) <= 0.5)
    assert not data["terminated"].any()


@pytest.mark.parametrize(
    "env", [UMaze(), pytest.param(Medium(), marks=pytest.mark.exhaustive)], ids=["umaze", "medium"]
)
@pytest.mark.parametrize(("policy", "end"), [("uniform", 0), ("straight", 1)])
def test_d4rls_reference_returns_are_reproduced(env, policy, end):
    returns = scripted_returns(env, policy, 1000)
    standard_error = float(returns.std()) / 10  # D4RL played 100 episodes.
    assert returns.mean() == pytest.approx(env.reference[end], abs=2 * standard_error)

"""However a recording is laid out, reading it gives the steps that were taken."""

from types import SimpleNamespace

import numpy as np
import pytest

import jaxrl as rl
from jaxrl.envs.spaces import describe
from tests.datasets.test_data import COUNT, SPACES, TORQUE, table, told, without

LIMITED = describe(COUNT, TORQUE, 3)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copy_of(start):
    """One environment's rows: an episode that terminates, then two that reach the time limit."""
    obs, row = start + np.array([0, 1, 10, 11, 12, 20, 21, 22.0]), np.arange(8)
    ids = {"env_id": np.full(8, start), "episode": np.repeat([0, 1, 2], [2, 3, 3]), "step": obs % 10 // 1}
    flags = {"terminated": row == 1, "truncated": np.isin(row, [4, 7])}
    return {"obs": obs, "next_obs": obs + 1, "action": np.full(8, 5.0), "reward": obs} | flags | ids


def same_step(rows):
    """The environment resets in the step that ends an episode."""
    return rows | {"next_obs": np.roll(rows["obs"], -1)}


def next_step(rows):
    """It resets in a step of its own, which pays nothing."""
    ends = [1, 4]
    added = {"obs": rows["next_obs"][ends], "next_obs": rows["obs"][[2, 5]], "action": 5, "env_id": rows["env_id"][0]}
    return {name: np.insert(x, [2, 5], added.get(name, 0)) for name, x in rows.items()}


def laid_out(layout, names, change=dict):
    copies = [change(copy_of(start)) for start in (0.5, 50.5)]
    names = ["obs", "action", "reward", "terminated", "truncated", *names.split()]
    return {name: layout(np.array([rows[name] for rows in copies])) for name in names}


def in_turns(x):
    return x.T.ravel()


def shuffled(x):
    return np.random.default_rng(0).permutation(x.ravel())


def steps(data):
    return sorted(told(data.replace(obs=data.obs // 1, next_obs=data.next_obs // 1)).split())


def both(text):
    """The steps of the first environment, and those of the second, which are 50 higher."""
    pairs = [(int(a), int(b.rstrip("!?")), b.lstrip("0123456789")) for a, b in (x.split(">") for x in text.split())]
    return sorted(f"{a + more}>{b + more}{end}" for more in (0, 50) for a, b, end in pairs)


WHOLE = both("0>1 1>2! 10>11 11>12 12>13? 20>21 21>22 22>23?")
CUT = "10>11 11>12? 20>21 21>22?"


@pytest.mark.parametrize("layout", [np.ravel, in_turns, np.asarray, np.transpose])
@pytest.mark.parametrize("ids", ["", "env_id"])
def test_environments_in_a_row_in_turns_or_side_by_side_with_any_way_to_reset(layout, ids, caplog):
    assert steps(rl.read_data(laid_out(layout, f"next_obs {ids}"), LIMITED)) == WHOLE
    assert steps(rl.read_data(laid_out(layout, f"next_obs {ids}", next_step), LIMITED)) == WHOLE
    assert steps(rl.read_data(laid_out(layout, f"next_obs {ids}", same_step), LIMITED)) == both(f"0>1 1>10! {CUT}")
    assert not caplog.text


@pytest.mark.parametrize(
    ("layout", "ids"), [(in_turns, "env_id"), (in_turns, "env_id episode"), (shuffled, "env_id episode step")]
)
def test_ids_put_rows_without_successors_in_order(layout, ids):
    assert steps(rl.read_data(laid_out(layout, ids), LIMITED)) == both(f"0>1 1>1! {CUT}")


def test_a_row_that_only_resets_gives_the_final_observation():
    expected = both("0>1 1>2! 10>11 11>12 12>13? 20>21 21>22?")
    assert steps(rl.read_data(laid_out(in_turns, "env_id", next_step), LIMITED)) == expected


def test_a_row_that_may_only_reset_must_be_marked():
    rows = table([0, 1, 2, 10], [], [1], next_obs=[1, 2, 10, 11], rewards=np.zeros(4))
    with pytest.raises(rl.UsageError, match="Add an array named valid"):
        rl.read_data(rows, SPACES)
    assert told(rl.read_data(rows | {"valid": [1, 1, 0, 1]}, SPACES)) == "0>1 1>2? 10>11?"
    assert told(rl.read_data(rows | {"valid": [1, 1, 1, 1]}, SPACES)) == "0>1? 2>10 10>11?"


def test_rows_of_zeros_at_the_end_are_no_steps_but_a_step_that_is_known_to_be_all_zeros_stays():
    rows = laid_out(lambda x: np.append(x, np.zeros(3)), "next_obs")
    assert steps(rl.read_data(rows, LIMITED)) == WHOLE
    idle = table([0, 1, 0], next_obs=[0, 2, 0], actions=[0, 1, 0])
    assert told(rl.read_data(idle, describe(COUNT, COUNT))) == "0>0? 1>2? 0>0?"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (laid_out(np.transpose, ""), "which axis is time"),
        (table([0, 10, 1, 11, 2, 12], step=[0, 0, 1, 1, 2, 2]), "next observation is unknown in 4 of"),
        (without(table(range(6), [2, 5]), "timeouts"), "the old Gym"),
        ([without(table(range(3), [2]), "timeouts")] * 2, "the old Gym"),
        (table(range(3), actions=[40, 50, 60]), "Most numbers in actions lie outside"),
    ],
)
def test_what_cannot_be_told_is_refused(data, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.read_data(data, LIMITED)


def buffer(pos, full):
    """Stable-Baselines3's, with four rows for each of two environments."""
    age = (np.arange(4) - pos * full) % 4
    obs = (age[:, None] + [1.0, 11])[..., None]
    arrays = {"observations": obs, "next_observations": obs + 1, "actions": np.full((4, 2, 1), -0.75)}
    arrays |= {"rewards": obs[..., 0], "dones": 1.0 * (obs[..., 0] % 10 == 2), "timeouts": 1.0 * (obs[..., 0] == 12)}
    return {name: (x.T * (full | (age < pos))).T for name, x in arrays.items()} | {"pos": pos, "full": full}


@pytest.mark.parametrize(
    ("pos", "full", "expected"),
    [(3, False, "1>2 2>3! 3>4? 11>12 12>13? 13>14?"), (1, True, "1>2 2>3! 3>4 4>5? 11>12 12>13? 13>14 14>15?")],
)
def test_a_buffer_gives_its_filled_rows_from_the_oldest_and_its_actions_are_scaled_once(pos, full, expected):
    arrays = buffer(pos, full)
    for x in (arrays["next_observations"], arrays["observations"]):
        x[arrays["rewards"] % 10 > 2] += 20  # The second episodes start elsewhere.
    np.savez("buffer.npz", **arrays)
    for source in (SimpleNamespace(**arrays), "buffer.npz"):
        data = rl.read_data(source, SPACES)
        assert told(data.replace(obs=data.obs % 20, next_obs=data.next_obs % 20)) == expected
        assert (data.action == -0.75).all()
    with pytest.raises(rl.UsageError, match="handle_timeout_termination=False"):
        rl.read_data(arrays | {"handle_timeout_termination": False}, SPACES)


def test_actions_that_fill_minus_one_to_one_must_state_their_units():
    actions, env = np.linspace(-1, 1, 21), "jaxrl/Pendulum-v1"
    rows = without(table(range(21)), "actions") | {"observations": np.zeros((22, 3))}
    with pytest.raises(rl.UsageError, match="Name it scaled_actions"):
        rl.read_data(rows | {"actions": actions}, env)
    np.testing.assert_allclose(rl.read_data(rows | {"scaled_actions": actions}, env).action[:, 0], actions, atol=1e-6)
    assert rl.read_data(rows | {"unscaled_actions": actions}, env).action.max() == 0.5


def test_a_list_joins_sources_of_any_kind():
    np.savez("first.npz", **table([0, 1, 2]))
    assert told(rl.read_data(["first.npz", table([2, 3])], SPACES)) == "0>1 1>2? 2>3?"


def test_single_numbers_with_an_axis_of_their_own_are_no_second_batch_axis():
    column = np.arange(1, 5)[:, None]
    rows = {"obs": column, "action": [0] * 4, "reward": column, "terminated": [0] * 4, "episode_lengths": [2, 2]}
    assert rl.read_data(rows | {"valid": True}, "FrozenLake-v1").next_obs.tolist() == [2, 4]


@pytest.mark.parametrize("layout", [np.ravel, np.transpose])
def test_a_transition_does_not_lead_into_the_next_episode_either(layout):
    rows = laid_out(layout, "next_obs", same_step)
    rows |= {"obs": rows["obs"][..., None], "next_obs": rows["next_obs"][..., None]}
    data = rl.read_data(rl.Transition(**rows | {"action": 0 * rows["obs"]}).with_extras(weight=rows["reward"]), SPACES)
    assert steps(data) == both(f"0>1 1>10! {CUT}")
    assert (data.extra("weight") == data.reward).all()


def test_without_timeouts_only_a_successor_that_runs_past_the_time_limit_is_doubted():
    whole = [without(table(x, next_obs=np.add(x, 1)), "timeouts") for x in ([0, 1, 2], [10, 11, 12])]
    assert told(rl.read_data(whole, LIMITED)) == "0>1 1>2 2>3? 10>11 11>12 12>13?"
    shifted = without(table([0, 1, 2, 10, 11], next_obs=[1, 2, 10, 11, 12]), "timeouts")
    assert told(rl.read_data(shifted, LIMITED)) == "0>1 1>2? 10>11 11>12?"


@pytest.mark.parametrize("size", [1, 3])
def test_pieces_of_one_recording_lose_no_step_where_they_join(size):
    obs, no = np.arange(6) + 0.5, np.zeros(6, bool)
    rows = {
        "obs": obs,
        "next_obs": obs + 1,
        "action": np.full(6, 5.0),
        "reward": obs,
        "terminated": no,
        "truncated": no,
    }
    pieces = [{name: x[start : start + size] for name, x in rows.items()} for start in range(0, 6, size)]
    assert rl.read_data(pieces, SPACES).next_obs.ravel().tolist() == (obs + 1).tolist()

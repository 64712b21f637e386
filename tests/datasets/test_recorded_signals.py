"""The environment's signals, in every kind of recorded data."""

import gymnasium
import numpy as np
import pytest

import jaxrl as rl
from tests.envs.test_signals import Hazard

ENV = rl.make(Hazard, signals="cost")
T = np.tile(np.arange(1.0, 4), 2)
TABLE = {"obs": T[:, None] - 1, "action": np.zeros((6, 1)), "reward": np.ones(6), "next_obs": T[:, None]}
TABLE |= {"terminated": T == 3}


def costs(data):
    return rl.read_data(data, ENV).extras["cost"].tolist()


@pytest.mark.parametrize(
    "more", [{"cost": T}, {"Costs": T[:, None]}, {"infos": {"cost": T}}, {"infos": [{"cost": t} for t in T]}]
)
def test_a_table(more, caplog):
    assert costs(TABLE | more) == T.tolist() and "Ignored" not in caplog.text


def test_they_move_with_their_rows_and_are_read_from_a_file(tmp_path):
    rows, table = [4, 0, 2, 5, 1, 3], TABLE | {"infos/cost": 10 * T, "step": T, "episode": np.arange(6) // 3}
    np.savez(tmp_path / "a.npz", **{name: x[rows] for name, x in table.items()})
    assert costs(tmp_path / "a.npz") == (10 * T).tolist()


@pytest.mark.filterwarnings("ignore")
def test_minari_keeps_the_resets_info_too(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    class Timed(gymnasium.Wrapper):
        def reset(self, **options):
            obs, info = self.env.reset(**options)
            return obs, info | {"t": 0}

    collector = minari.DataCollector(Timed(Hazard()), record_infos=True)
    collector.reset(seed=0)
    for _ in range(3):
        collector.step(np.zeros(1, np.float32))
    dataset = collector.create_dataset("hazard/all-v0")
    assert costs(dataset) == [1, 2, 3]
    with pytest.raises(rl.UsageError, match=r"lacks the signal 'fine'\. Record it with record_infos"):
        rl.read_data(dataset, rl.make(Hazard, signals="fine"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TABLE, "lacks the signal 'cost'. Add an array"),
        (TABLE | {"cost": T[1:]}, "cost has 5 rows, but reward has 6"),
        (TABLE | {"cost": np.where(T == 2, np.nan, 0)}, "signal 'cost' is NaN or infinite in row 1"),
        (TABLE | {"costs": T, "infos/cost": T}, "both costs and infos/cost"),
        (TABLE | {"infos": [{"cost": 1}] * 5 + [{}]}, "info in row 5 lacks the signal"),
        (rl.Transition(**TABLE, truncated=T < 0), "lacks the signal 'cost'. Record it"),
        (rl.Transition(**TABLE, truncated=T < 0, extras={"cost": T * np.inf}), "signal 'cost' is NaN"),
    ],
)
def test_what_is_refused(data, message):
    with pytest.raises(rl.UsageError, match=message):
        costs(data)

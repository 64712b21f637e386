import pytest

from jaxrl.analysis.folders import by_environment, find_runs
from jaxrl.errors import UsageError
from jaxrl.runs.folder import RunWriter
from tests.analysis.support import write_run


def sizes(*paths):
    found = by_environment(find_runs(paths))
    return {env: [(group.label, len(group.runs)) for group in groups] for env, groups in found.items()}


def test_seeds_pool_and_labels_name_only_what_differs(tmp_path):
    for seed in (0, 1):
        for width in (128, 32):
            write_run(tmp_path / f"sweep/width={width}/seed={seed}", 1, seed=seed, width=width)
    write_run(tmp_path / "elsewhere", 1, seed=2, width=32)
    write_run(tmp_path / "sac", 1, agent="sac", gamma=0.9)
    expected = {"CartPole-v1": [("ppo width=32", 3), ("ppo width=128", 2), ("sac", 1)]}
    assert sizes(tmp_path) == sizes(tmp_path, tmp_path / "sweep", tmp_path / "sweep/../sac") == expected


def test_other_arguments_make_another_environment(tmp_path):
    for g in (1, 9):
        write_run(tmp_path / str(g), 1, env="Pendulum-v1", env_args={"g": g})
    assert list(sizes(tmp_path)) == ['Pendulum-v1 kwargs={"g": 1}', 'Pendulum-v1 kwargs={"g": 9}']


def test_settings_that_no_folder_records_are_not_pooled(tmp_path):
    for name in ("c=1/seed=0", "c=1/seed=1", "c=2/seed=0", "c=2/seed=1"):
        write_run(tmp_path / name, 1, seed=int(name[-1]), policy_loss="<custom>")
    assert sizes(tmp_path) == {"CartPole-v1": [(f"ppo in {tmp_path / name}", 2) for name in ("c=1", "c=2")]}


def test_an_unreadable_run_is_an_error_if_named_and_a_warning_if_found(tmp_path, caplog):
    write_run(tmp_path / "good", 1)
    (write_run(tmp_path / "damaged", 1) / "run.json").write_text("{")
    RunWriter(tmp_path / "bare", {}, tensorboard=False).close()
    (tmp_path / "empty").mkdir()
    assert [run.path.name for run in find_runs([tmp_path])] == ["good"]
    assert len(caplog.records) == 2
    errors = {"damaged": "is damaged", "bare": "does not record", "empty": "no run in", "absent": "no folder"}
    for name, message in errors.items():
        with pytest.raises(UsageError, match=message):
            find_runs([tmp_path / name])

import shutil

from jaxrl.analysis.comparison import compare
from jaxrl.analysis.folders import by_environment, find_runs
from jaxrl.analysis.populations import leaders
from tests.analysis.support import write_run


def write_population(path, scores, seed):
    for rate, score in zip((0.1, 0.5), scores, strict=True):
        write_run(path / f"rate={rate}/seed={seed}", score, seed=seed, rate=rate, evolve="true")
    (path / "lineage.jsonl").touch()


def compared(*paths):
    (groups,) = by_environment(find_runs(paths)).values()
    result = compare(groups)
    return {row["label"]: row["scores"] for row in result["groups"]}, result["notes"]


def test_a_population_is_one_seed_with_its_best_score_and_the_range_of_its_values(tmp_path):
    write_population(tmp_path / "first", (9, 7), seed=0)
    write_population(tmp_path / "second", (2, 8), seed=1)
    write_run(tmp_path / "plain", 5, rate=0.1)
    scores, notes = compared(tmp_path)
    assert scores == {"ppo evolve=true rate=0.1..0.5": [9, 8], "ppo rate=0.1": [5]}
    assert "up to 2 times the steps" in notes[0]


def test_one_run_of_a_population_is_not_named_for_its_first_values(tmp_path):
    write_population(tmp_path / "all", (9, 7), seed=0)
    plain, member = write_run(tmp_path / "plain", 5, rate=0.1), tmp_path / "all/rate=0.5/seed=0"
    assert compared(plain, member)[0] == {"ppo evolve=true rate=0.1..0.5": [7], "ppo rate=0.1": [5]}
    taken_out = shutil.move(member, tmp_path / "winner")
    assert compared(plain, taken_out)[0]["ppo evolve=true gamma=unknown rate=unknown"] == [7]


def test_the_curve_follows_whoever_leads_at_the_next_evaluation():
    evaluations = [[{"step": 2, "mean_return": x}, {"step": 4, "mean_return": y}] for x, y in ((1, None), (0, 3))]
    rows = [[{"step": step, "run": run} for step in range(1, 5)] for run in range(2)]
    assert [row["run"] for row in leaders(evaluations, rows)] == [0, 0, 1, 1]

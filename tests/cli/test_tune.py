"""`jaxrl tune`, on runs whose score is a known function of their settings."""

import json
import math
import tomllib
from types import SimpleNamespace

import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl.cli import tune as command
from jaxrl.cli.main import main
from jaxrl.sweeps.studies.search import Between, default_space
from jaxrl.sweeps.studies.trials import is_behind
from tests.runs.faults import full_disk

pytest.importorskip("optuna")
COMMAND = "tune a2c jaxrl/CartPole-v1 --steps 100 --seeds 2 --check-seeds 2 --no-default-search --search lr=1e-5..1"


@pytest.fixture
def runs(monkeypatch, tmp_path):
    """The rate, seed and number of evaluations of each run. The best rate is 0.01, and one above 0.3 diverges."""
    done = []

    def train(agent, env, *, seed, callback=bool, **_):
        rate = agent.settings["learning_rate"]
        if rate > 0.3:
            raise rl.NonFiniteError("the loss", 1)
        score = -abs(math.log10(rate) + 2)
        evaluations = next((n for n in (1, 2, 3, 4) if callback is not bool and callback({"eval_return": score})), 4)
        done.append((rate, seed, evaluations))
        return SimpleNamespace(evaluations=[{"mean_return": score}])

    monkeypatch.setattr("jaxrl.cli.tune.train", train)
    monkeypatch.chdir(tmp_path)
    return done


def tune(flags):
    return main([*COMMAND.split(), *flags.split()])


def test_it_finds_the_best_prunes_and_checks_on_other_seeds(runs, tmp_path, capsys):
    assert tune("--trials 25 --hidden 4 --max-grad-norm none --out study") == 0
    best = tomllib.loads((tmp_path / "study/best.toml").read_text())
    assert best["learning_rate"] == pytest.approx(0.01, rel=0.4)
    assert runs[:2] == [(1e-3, 1000, 4), (1e-3, 1001, 4)]  # The recipe's own settings come first.
    assert any(evaluations == 2 for *_, evaluations in runs)
    assert runs[-4:] == [(rate, seed, 4) for rate in (best["learning_rate"], 1e-3) for seed in (2000, 2001)]
    assert "The starting settings: mean return -1 " in capsys.readouterr().out

    assert main(["train", "--config", "study/best.toml", "--out", "run", "--eval-every", "0"]) == 0
    settings = rl.load("run").agent.settings
    assert [settings[x] for x in ("learning_rate", "hidden", "max_grad_norm")] == [best["learning_rate"], (4,), None]


def test_an_interrupted_study_goes_on_with_the_same_trials(runs, monkeypatch):
    tune("--trials 5 --out whole")
    whole, train = [run for run in runs if run[1] < 2000], command.train
    runs.clear()

    def interrupted(agent, env, **options):
        if len(runs) == 4:
            raise KeyboardInterrupt
        return train(agent, env, **options)

    with monkeypatch.context() as patch:
        patch.setattr("jaxrl.cli.tune.train", interrupted)
        assert tune("--trials 5 --out parts") == 130
    assert tune("--trials 5 --out parts") == 0
    assert [run for run in runs if run[1] < 2000] == whole
    count = len(runs)
    assert (tune("--trials 5 --out parts"), len(runs)) == (0, count)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gamma 0.5", "keywords.gamma=0.99, but now it is 0.5"),
        ("--search gamma=0.5,0.9", "began without search.gamma"),
        ("--search gamma=0.9..0.5", "the lower first"),
        ("--search gamma=0.9..2", "gamma must be at most 1"),
        ("--search gama=0.5..0.9", "Did you mean 'gamma'"),
        ("--search hidden=;", "no values for hidden"),
        ("--out .", "something other than a study"),
    ],
)
def test_a_changed_or_impossible_study_is_refused(flags, message, runs, capsys):
    tune("--trials 1 --out study")
    assert tune(f"--trials 2 --out study {flags}") == 2
    assert message in capsys.readouterr().err


def rates(runs):
    return [rate for rate, seed, _ in runs if seed == 1000]


def failing(monkeypatch, error):
    """Makes each run raise `error(rate, seed)`, unless that is None."""
    train = command.train

    def fragile(agent, env, **options):
        if raised := error(agent.settings["learning_rate"], options["seed"]):
            raise raised
        return train(agent, env, **options)

    monkeypatch.setattr(command, "train", fragile)


def choose(choices, flags=""):
    return main([*COMMAND.replace("1e-5..1", choices).split(), "--out", "study", *flags.split()])


def test_no_point_is_tried_twice_and_a_study_ends_when_none_is_left(runs, capsys):
    assert choose("0.001,0.01,0.02,0.1", "--trials 30 --search horizon=1..3") == 0
    assert sorted(rates(runs)) == sorted([0.001, 0.01, 0.02, 0.1] * 3)
    assert "All 12 points" in capsys.readouterr().err


def test_a_trial_is_pruned_by_its_latest_report():
    others = [dict(enumerate([x] * 3)) for x in (1, 2, 4, 9)]
    assert is_behind([450, 450, 2.9], others) and not is_behind([0, 0, 3], others)
    assert not is_behind([0], others) and not is_behind([0, 0], others[:3])


def test_a_point_whose_run_raises_is_dropped_and_so_is_a_check(runs, monkeypatch, tmp_path, capsys):
    failing(monkeypatch, lambda rate, seed: RuntimeError("no solution") if rate > 0.01 or seed == 2001 else None)
    assert choose("0.001,0.01,0.02,0.1") == 0
    out, err = capsys.readouterr()
    assert err.count("dropped (RuntimeError: no solution)") == 2 and "in fragile" in err
    assert "The starting settings: -1 failed" in out
    assert tomllib.loads((tmp_path / "study/best.toml").read_text())["learning_rate"] == 0.01


def test_an_outage_is_raised_and_costs_no_trial(runs, monkeypatch):
    with monkeypatch.context() as patch:
        failing(patch, lambda *_: RuntimeError("no license") if len(runs) >= 2 else None)
        for _ in range(4):
            with pytest.raises(RuntimeError, match="no license"):
                choose("0.001,0.01,0.1")
    assert choose("0.001,0.01,0.1") == 0
    assert sorted(rates(runs)) == [0.001, 0.01, 0.1]


@pytest.mark.parametrize(("error", "attempts"), [(RuntimeError, 1), (SystemExit, 3)])
def test_a_first_trial_that_keeps_ending_the_command_is_dropped(error, attempts, runs, monkeypatch):
    failing(monkeypatch, lambda rate, seed: error() if (rate, seed) == (0.001, 1000) else None)
    for _ in range(attempts):
        with pytest.raises(error):
            choose("0.001,0.01")
    assert (choose("0.001,0.01"), rates(runs)) == (0, [0.01])


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (rl.UsageError, 2)])
def test_neither_ctrl_c_nor_bad_input_costs_the_first_trial(error, status, runs, monkeypatch):
    with monkeypatch.context() as patch:
        failing(patch, lambda *_: error())
        assert [choose("0.001,0.01") for _ in range(4)] == [status] * 4
    assert (choose("0.001,0.01"), rates(runs)) == (0, [0.001, 0.01])


def test_a_study_survives_a_full_disk_and_a_cut_anywhere_in_its_journal(runs, tmp_path, capsys):
    tune("--trials 2 --out whole")
    journal, best = (tmp_path / "whole/study.jsonl").read_bytes(), (tmp_path / "whole/best.toml").read_text()
    with full_disk(len(journal) // 2):
        assert tune("--trials 2 --out full") == 1
    assert tune("--trials 2 --out full") == 0
    assert (tmp_path / "full/best.toml").read_text() == best and "damaged" not in capsys.readouterr().err
    lines = journal.splitlines(keepends=True)
    for cut in range(0, len(lines), 5):
        (folder := tmp_path / str(cut)).mkdir()
        damaged = b"".join([*lines[:cut], lines[cut][:9], *(lines[:1] if cut % 2 else [])])
        (folder / "study.jsonl").write_bytes(damaged)
        assert tune(f"--trials 2 --out {cut}") == 0
        assert (folder / "best.toml").read_text() == best
        assert f"damaged at line {cut + 1} " in capsys.readouterr().err
        assert (folder / "study.jsonl.damaged-1").read_bytes() == damaged


def test_a_study_keeps_the_defaults_that_it_began_with(runs, tmp_path):
    tune("--trials 1 --out study")
    journal = tmp_path / "study/study.jsonl"
    entries = [json.loads(line) for line in journal.read_text().splitlines()]
    keywords = entries[1]["user_attr"]["setup"]["run"]["settings"]["keywords"]
    keywords["lam"] = 0.25  # As if that had been the default.
    del keywords["entropy"]  # As if the keyword were newer than the study.
    journal.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    assert tune("--trials 2 --out study") == 0
    assert tomllib.loads((tmp_path / "study/best.toml").read_text())["lam"] == 0.25


def test_a_keyword_without_effect_is_never_searched(runs, tmp_path, capsys):
    assert tune("--search curiosity-weight=0.1,0.5 --out refused") == tune("--curiosity-weight 0.3 --out refused") == 2
    assert capsys.readouterr().err.count("curiosity_weight has no effect") == 2
    assert not runs and not (tmp_path / "refused").exists()
    assert tune("--trials 1 --search curiosity-weight=0.1,0.5 --search curiosity=false,true --out study") == 0
    assert "curiosity_weight" not in tomllib.loads((tmp_path / "study/best.toml").read_text())
    capsys.readouterr()
    assert main(["tune", "crossq", "jaxrl/Pendulum-v1", "--trials", "1", "--out", "crossq"]) == 0
    searched = capsys.readouterr().err.splitlines()[0]
    assert "gamma=" in searched and "tau=" not in searched


def test_a_study_that_ends_within_its_warmup_is_refused(runs, capsys):
    assert main(["tune", "dqn", "jaxrl/CartPole-v1", "--steps", "100", "--warmup", "100"]) == 2
    assert "no setting can take effect" in capsys.readouterr().err and not runs


def test_a_study_stays_in_its_folder_when_a_run_changes_directory(runs, tmp_path, monkeypatch):
    (tmp_path / "simulator/study").mkdir(parents=True)
    failing(monkeypatch, lambda *_: monkeypatch.chdir(tmp_path / "simulator"))
    assert choose("0.001,0.01") == 0
    assert (tmp_path / "study/best.toml").exists() and not list((tmp_path / "simulator/study").iterdir())


def test_an_emptied_journal_does_not_cost_the_winner(runs, tmp_path, capsys):
    tune("--trials 3 --out study")
    best = (tmp_path / "study/best.toml").read_text()
    (tmp_path / "study/study.jsonl").write_text("")
    assert tune("--trials 1 --out study") == 2
    assert "has lost the trials" in capsys.readouterr().err and (tmp_path / "study/best.toml").read_text() == best


SHARE = 1.0


@rl.recipe
def edited(env, *, learning_rate: float = 0.01):
    return rl.agents.a2c(env, hidden=(4,), optimizer=optax.sgd(SHARE * learning_rate))


def test_a_study_refuses_an_edited_recipe(runs, monkeypatch, capsys):
    line = ["tune", f"{__name__}:edited", "jaxrl/CartPole-v1", "--out", "study", "--trials"]
    assert main([*line, "1"]) == main([*line, "2"]) == 0
    monkeypatch.setattr(f"{__name__}.SHARE", 2.0)
    assert main([*line, "3"]) == 2
    assert "trained with other code" in capsys.readouterr().err


def test_a_study_refuses_other_data_under_the_same_name(runs, capsys):
    def tune_on(reward):
        obs, ends = np.arange(16.0).reshape(4, 4), np.arange(4) == 3
        steps = {"obs": obs, "next_obs": obs + 4, "action": np.zeros(4, int), "reward": np.full(4, reward)}
        np.savez("steps.npz", **steps, terminated=ends, truncated=ends & False)
        return main(["tune", "bc", "jaxrl/CartPole-v1", "--data", "steps.npz", "--trials", "1"])

    assert [tune_on(reward) for reward in (1.0, 1.0, 2.0)] == [0, 0, 2]
    assert "keywords.data=" in capsys.readouterr().err


def test_a_presets_decay_lasts_each_trial(runs, tmp_path):
    assert main(["tune", "dqn", "jaxrl/CartPole-v1", "--steps", "7M", "--trials", "1", "--out", "study"]) == 0
    assert tomllib.loads((tmp_path / "study/best.toml").read_text())["decay_steps"] == 7 * 10**6


def test_it_says_so_when_no_trial_beats_the_starting_settings(runs, capsys):
    assert tune("--trials 2 --learning-rate 0.01 --out study") == 0
    assert "The starting settings, which no trial beat:" in capsys.readouterr().out
    assert [seed for _, seed, _ in runs if seed >= 2000] == [2000, 2001]


def test_a_config_has_ranges_and_choices_in_a_table(runs, tmp_path):
    lines = [
        'agent = "a2c"',
        'env = "jaxrl/CartPole-v1"',
        "[search]",
        'learning-rate = "1e-2 .. 2e-2"',
        "hidden = [[4], [4, 4]]",
    ]
    (tmp_path / "search.toml").write_text("\n".join(lines))
    assert main(["tune", "--config", "search.toml", "--trials", "2", "--out", "study"]) == 0
    best = tomllib.loads((tmp_path / "study/best.toml").read_text())
    assert 0.01 <= best["learning_rate"] <= 0.02 and best["hidden"] in ([4], [4, 4])


def test_every_recipe_has_a_space_that_holds_its_defaults_and_a_users_keyword_joins_it():
    for recipe in rl.agents.RECIPES.values():
        start = vars(recipe.settings())
        space = default_space(recipe, start)
        assert space["learning_rate"] == pytest.approx((start["learning_rate"] / 10, start["learning_rate"] * 10))
        assert all(start[name] in x for name, x in space.items() if not isinstance(x, Between))

    @rl.recipe
    def mine(env, *, caution: float = rl.setting(0.5, high=1), width: int = 3):
        return rl.agents.a2c(env)

    assert default_space(mine, vars(mine.settings())) == {"caution": Between(0.125, 1)}

"""Population-based training."""

import shutil

import gymnasium
import haiku as hk
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl.analysis.comparison import compare
from jaxrl.analysis.folders import by_environment, find_runs
from jaxrl.analysis.lineage import ancestry
from jaxrl.cpu import platform
from jaxrl.runs.folder import RunFolder
from jaxrl.sweeps.population import explored, require_fit
from jaxrl.training import saving
from jaxrl.training.options import SweepOptions
from tests.training.support import Compilations, assert_identical


class Paid(rl.CompiledEnv):
    observation_space = action_space = gymnasium.spaces.Box(-128, 128, (1,))
    time_limit = 1

    def reset(self, key):
        return 0, jnp.zeros(1)

    def step(self, state, action, key):
        return state, jnp.zeros(1), action[0], True


class Climb(rl.Learner):
    rate: float

    def init(self, train_state, batch):
        return train_state.replace(state={"height": jnp.zeros(())})

    def update(self, train_state, batch, key):
        return train_state.replace(state={"height": train_state.state["height"] + self.rate}), rl.Aux()


class Height(rl.Actor):
    def act(self, apply, step, obs, carry, key, *, greedy):
        return jnp.full((len(obs), 1), apply.state.get("height", 0.0) / 128), carry, {}


ENV, RATES = Paid(), [1.0, 2.0, 4.0, 8.0]


def climber(rate, horizon=1):
    """Its return is the sum of the rates that its weights have been trained with."""
    return rl.Agent(spaces=ENV.spaces, networks=[], actor=Height(), learner=Climb(rate), horizon=horizon)


def evolved(steps, **keywords):
    options = {"seeds": 1, "grid": {"rate": RATES}, "eval_every": 2, "devices": 2, "progress": False, "keep": 9}
    return rl.sweep(climber, keywords.pop("env", ENV), steps=steps, evolve=True, **options | keywords)


def test_every_run_ends_with_what_its_ancestors_earned_from_one_program():
    with Compilations() as compiled:
        runs = evolved(12)
    assert sum("chunk" in name for name in compiled.names) == 1
    first = runs.lineage[4]
    assert [first[key] for key in ("step", "run", "parent", "score", "parent_score")] == [2, 0, 3, 2, 16]
    assert [row["step"] for row in runs.lineage[4:]] == [2, 4, 6, 8, 10]
    for run, score in enumerate(runs.scores.ravel()):
        line = ancestry(runs.lineage, run)
        spans = np.diff([*(row["step"] for row in line), 12])
        assert score == pytest.approx(spans @ [row["values"]["rate"] for row in line], rel=1e-5)


def test_a_population_resumes_exactly_even_if_a_kill_left_it_at_two_steps(tmp_path):
    whole = evolved(12, out=tmp_path / "whole")
    evolved(6, out=tmp_path / "parts", checkpoint_every=2)
    max((tmp_path / "parts/rate=4.0/seed=0/checkpoints").iterdir()).unlink()
    parts = evolved(12, out=tmp_path / "parts")
    assert parts.lineage == whole.lineage == evolved(12, out=tmp_path / "parts").lineage
    assert_identical([run.state for run in parts], [run.state for run in whole])
    keys = {
        RunFolder(run.out).latest().arrays("loop")["key"].tobytes()
        for run in evolved(4, out=tmp_path / "seeds", seeds=2)
    }
    assert len(keys) == 2  # A copy keeps the random key of its own seed.
    with pytest.raises(rl.UsageError, match="another grid or other seeds"):
        evolved(14, out=tmp_path / "parts", seeds=2)


def test_a_stack_on_several_accelerators_evolves_and_resumes_as_threads_do(tmp_path, monkeypatch):
    threaded = evolved(12)
    monkeypatch.setattr(platform, "on_cpu", lambda: False)
    evolved(6, out=tmp_path, devices=3)  # Four runs, on two devices.
    stacked = evolved(12, out=tmp_path, devices=3)
    assert stacked.lineage == threaded.lineage
    np.testing.assert_array_equal(stacked.scores, threaded.scores)


def test_a_population_that_keeps_one_checkpoint_resumes_after_a_kill_between_two_saves(tmp_path, monkeypatch):
    write = saving.Saving._write

    def killed(self, run, record, steps, snapshot):
        if (run, steps) == (2, 6):
            raise SystemExit
        write(self, run, record, steps, snapshot)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(saving.Saving, "_write", killed)
        patch.setattr(saving.Saving, "fall_back", lambda self: None)
        evolved(12, out=tmp_path, keep=1, checkpoint_every=2)
    assert [list(RunFolder(x).saved_steps()) for x in sorted(tmp_path.glob("*/seed=0"))] == [[6, 4]] * 2 + [[4, 2]] * 2
    assert {run.steps for run in evolved(4, out=tmp_path, keep=1)} == {4}
    assert max(RunFolder(tmp_path / "rate=1.0/seed=0").saved_steps()) == 4
    assert evolved(12, out=tmp_path, keep=1).lineage == evolved(12).lineage


def test_a_population_resumes_after_one_run_diverged_and_then_something_raised(tmp_path):
    options = {"grid": {"rate": [1.0, 2.0, 4.0, 3e38]}, "out": tmp_path}
    with pytest.raises(ZeroDivisionError):
        evolved(12, callback=lambda row: 1 / (row["step"] - 8), **options)
    runs = evolved(12, **options)
    assert list(runs.diverged) == [(3, 0)]
    assert [runs[i, 0].steps for i in range(3)] == [12] * 3
    assert runs.lineage == evolved(12, grid=options["grid"]).lineage


@pytest.mark.parametrize(
    ("lose", "message"),
    [
        (lambda out: (out / "lineage.jsonl").unlink(), "has lost 6 of its rows"),
        (lambda out: (x := out / "lineage.jsonl").write_bytes(x.read_bytes()[:-5]), "has lost 1 of its rows"),
        (lambda out: shutil.rmtree(out / "rate=2.0"), "rate=2.0/seed=0 has no checkpoint"),
    ],
)
def test_a_population_that_has_lost_a_file_is_refused_and_keeps_the_rest(lose, message, tmp_path):
    evolved(6, out=tmp_path)
    lose(tmp_path)
    for _ in range(2):
        with pytest.raises(rl.UsageError, match=message):
            evolved(12, out=tmp_path)
    assert RunFolder(tmp_path / "rate=1.0/seed=0").evaluations()[-1]["step"] == 6


def test_the_plot_follows_the_winners_ancestors():
    runs = evolved(12)
    scores, rates = (ax.lines[-1].get_ydata() for ax in runs.plot_lineage().axes)
    assert scores[-1] == runs.scores.max() and len(scores) == 6
    assert rates[0] == 8


def test_values_are_redrawn_or_scaled_within_the_grid_and_a_discount_by_its_horizon():
    rng, grid = np.random.default_rng(0), {"rate": [1.0, 11.0], "gamma": [0.9, 0.999]}
    drawn = [explored({"rate": 10.0, "gamma": 0.99}, grid, rng) for _ in range(2000)]
    assert {x["rate"] for x in drawn} == {1, 8, 11}
    values, counts = np.unique([round(x["gamma"], 6) for x in drawn], return_counts=True)
    assert values.tolist() == [0.9, 0.988, 0.992, 0.999]
    np.testing.assert_allclose(counts / 2000, [0.125, 0.375, 0.375, 0.125], atol=0.03)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"grid": {"rate": RATES, "horizon": [1, 2]}}, "Take horizon out"),
        ({"grid": {"rate": [1.0]}}, "from 2 to 128 runs"),
        ({"eval_every": 0}, "ranks them by evaluations"),
    ],
)
def test_what_cannot_be_one_population_is_refused(keywords, message):
    with pytest.raises(rl.UsageError, match=message):
        evolved(4, **keywords)


def _scaled_policy(x):
    return rl.agents.a2c(ENV, policy=lambda obs: rl.diagonal_normal(x * hk.Linear(1)(obs), jnp.ones((len(obs), 1))))


def _recipe(name, keyword, **others):
    return lambda x: rl.agents.RECIPES[name](ENV, hidden=(4,), **others, **{keyword: x})


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (_scaled_policy, "the greedy policy reads it"),
        (_recipe("sac", "alpha"), "no effect once training has begun"),
        (lambda x: climber(1.0), "no effect once training has begun"),
        (lambda x: rl.agents.a2c(ENV, optimizer=optax.inject_hyperparams(optax.sgd)(x)), "no effect"),
    ],
)
def test_a_value_that_the_policy_reads_or_that_training_does_not_is_refused(factory, message):
    with pytest.raises(rl.UsageError, match=f"cannot vary x, since .*{message}"):
        rl.sweep(factory, ENV, steps=4, seeds=1, grid={"x": [0.1, 0.2]}, evolve=True, progress=False)


@pytest.mark.parametrize("factory", [_recipe("sac", "alpha", learn_alpha=False), _recipe("td3", "noise")])
def test_a_value_that_only_learning_or_exploring_reads_can_evolve(factory):
    assert require_fit(factory, ENV, {"x": [0.1, 0.2]}, 2, SweepOptions(evolve=True)) is None


def test_results_credit_the_values_that_trained_and_not_the_first_ones(tmp_path):
    runs = evolved(12, out=tmp_path, log_every=2)
    rows = [row for row in runs.table() if (row["run"], row["metric"]) == (0, "return")]
    assert [row["rate"] for row in rows[:2]] == [1, runs.lineage[4]["values"]["rate"]]
    assert repr(runs).splitlines()[1:] == ["  the population's best score is 96, with run=0, rate=8"]
    assert runs.plot().lines[0].get_ydata()[-1] == pytest.approx(84)  # The mean of heights 80 and 88.
    ((group,),) = by_environment(find_runs([tmp_path])).values()
    assert compare([group])["groups"][0]["scores"] == [runs.scores.max()]

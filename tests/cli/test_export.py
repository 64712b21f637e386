import jax
import numpy as np

import jaxrl as rl
from jaxrl.cli.main import main
from tests.training.support import ROOT

RUN = ROOT / "tests/runs/format_1/run"


def test_the_file_holds_the_policy_of_the_run(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    policy = rl.load(RUN).policy
    assert main(["export", str(RUN), "~/policy.stablehlo"]) == 0
    assert "at step 40." in capsys.readouterr().out
    obs = np.random.default_rng(0).normal(size=(5, *policy.agent.spaces.obs.shape)).astype(np.float32)
    program = jax.export.deserialize(bytearray((tmp_path / "policy.stablehlo").read_bytes()))
    np.testing.assert_allclose(program.call(obs), policy(obs), atol=1e-5)


def test_bad_input_writes_nothing(tmp_path, capsys):
    assert main(["export", str(RUN), str(tmp_path / "policy")]) == 2
    assert ".onnx or .stablehlo" in capsys.readouterr().err
    assert main(["export", str(tmp_path / "none"), str(tmp_path / "policy.onnx")]) == 2
    assert "none" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())

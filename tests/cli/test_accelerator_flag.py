import pytest

from jaxrl.cli.main import main
from jaxrl.runs.resuming import Stored


@pytest.mark.slow
def test_a_run_keeps_what_has_joined_the_accelerator_preset_since_it_began(tmp_path):
    line = f"train pqn jaxrl/CartPole-v1 --num-envs 4 --horizon 2 --minibatches 1 --eval-every 0 --out {tmp_path}"
    assert main(f"{line} --steps 8 --epochs 2 --exploration-steps 1000000".split()) == 0
    assert main(f"{line} --steps 16 --accelerator".split()) == 0
    assert Stored.at(tmp_path).runs[0].keywords["lam"] == 0.65

"""The training loop, sweeps, evaluation, and finished runs."""

from jaxrl.training.evaluation import Evaluation, evaluate
from jaxrl.training.policy import Policy
from jaxrl.training.run import Run, load
from jaxrl.training.runs import Runs
from jaxrl.training.sweep import sweep
from jaxrl.training.train import train

__all__ = ["Evaluation", "Policy", "Run", "Runs", "evaluate", "load", "sweep", "train"]

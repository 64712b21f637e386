"""The training loop, evaluation, and finished runs."""

from jaxrl.training.evaluation import Evaluation, evaluate
from jaxrl.training.loop import train
from jaxrl.training.policy import Policy
from jaxrl.training.run import Run, load

__all__ = ["Evaluation", "Policy", "Run", "evaluate", "load", "train"]

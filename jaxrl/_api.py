"""Every public name. `jaxrl` loads this module when one is first asked for."""

from jaxrl import actors, memory, networks, ops, views, wiring
from jaxrl.core import (
    Actor,
    Agent,
    Aux,
    Composite,
    Learner,
    Network,
    Objective,
    OfflineAgent,
    Range,
    Scalar,
    Spaces,
    TrainState,
    Transition,
    View,
)
from jaxrl.cpu.jit import jit
from jaxrl.datasets.data import read_data
from jaxrl.distributions.categorical import masked_categorical
from jaxrl.distributions.components import component_entropies, component_log_probs
from jaxrl.distributions.diffusion import SquashedDiffusion
from jaxrl.distributions.histogram import Histogram
from jaxrl.distributions.normal import SquashedNormal, diagonal_normal
from jaxrl.distributions.quantiles import Quantiles
from jaxrl.envs.env import CompiledEnv
from jaxrl.envs.make import make
from jaxrl.envs.suites import register_suite
from jaxrl.envs.through_env import ThroughEnv
from jaxrl.envs.unroll import unroll
from jaxrl.errors import NonFiniteError, UsageError
from jaxrl.evaluation.evaluate import Evaluation, evaluate
from jaxrl.evaluation.policy import Policy
from jaxrl.evaluation.rollout import rollout
from jaxrl.evaluation.video import Video, video
from jaxrl.learners.adapt_kl import AdaptKL
from jaxrl.learners.advantages import Advantages
from jaxrl.learners.averaged import Averaged
from jaxrl.learners.compose import Chain, Every, Rewrite, Viewed
from jaxrl.learners.curious import Curious
from jaxrl.learners.data_replay import DataReplay
from jaxrl.learners.episode_replay import EpisodeReplay
from jaxrl.learners.episodes import Episodes
from jaxrl.learners.epochs import Epochs
from jaxrl.learners.global_local import global_local_step
from jaxrl.learners.lagrangian import Lagrangian
from jaxrl.learners.minimize import Minimize
from jaxrl.learners.polyak import Polyak
from jaxrl.learners.q_lambda import QLambda
from jaxrl.learners.replay import Replay
from jaxrl.learners.scale_signal import ScaleSignal
from jaxrl.learners.server import ParameterServer
from jaxrl.learners.soap import SOAP
from jaxrl.learners.track import Track, TrackReturns
from jaxrl.learners.trust_region import TrustRegion
from jaxrl.learners.unit_norm import unit_norm
from jaxrl.learners.vtrace import VTrace
from jaxrl.learners.windows import NStep, Recent
from jaxrl.learners.workers import Gradient, Workers
from jaxrl.objectives.auxiliary.gail import GAIL
from jaxrl.objectives.auxiliary.icm import ICM
from jaxrl.objectives.auxiliary.rnd import RND
from jaxrl.objectives.auxiliary.temperature import Temperature
from jaxrl.objectives.auxiliary.weight_decay import WeightDecay
from jaxrl.objectives.clamp import Clamp
from jaxrl.objectives.critics import q_values
from jaxrl.objectives.diagnosis import Diagnosis, diagnose
from jaxrl.objectives.encode import Encode
from jaxrl.objectives.per_sequence import PerSequence
from jaxrl.objectives.policy.awr import AWR
from jaxrl.objectives.policy.behavior_cloning import BehaviorCloning
from jaxrl.objectives.policy.bound_penalty import BoundPenalty
from jaxrl.objectives.policy.dpg import DPG
from jaxrl.objectives.policy.entropy import Entropy
from jaxrl.objectives.policy.flow import FlowDistillation, FlowMatching
from jaxrl.objectives.policy.kl import KL
from jaxrl.objectives.policy.kl_penalty import KLPenalty
from jaxrl.objectives.policy.manager_loss import ManagerLoss
from jaxrl.objectives.policy.mean_regression import MeanRegression
from jaxrl.objectives.policy.policy_gradient import PolicyGradient
from jaxrl.objectives.policy.ppo_clip import PPOClip
from jaxrl.objectives.policy.sampled_kl import SampledKL
from jaxrl.objectives.policy.short_horizon import ShortHorizon
from jaxrl.objectives.policy.soft_pg import SoftPG
from jaxrl.objectives.policy.surrogate import Surrogate
from jaxrl.objectives.policy.svgd import SVGD
from jaxrl.objectives.reductions import first, mean, mean_minus_std, minimum
from jaxrl.objectives.relabel import Relabel
from jaxrl.objectives.value.anchored_td import AnchoredTD
from jaxrl.objectives.value.categorical_td import CategoricalTD, HLGauss
from jaxrl.objectives.value.cql import CQL
from jaxrl.objectives.value.cross_td import CrossTD
from jaxrl.objectives.value.deterministic_td import DeterministicTD
from jaxrl.objectives.value.expectile_loss import ExpectileLoss
from jaxrl.objectives.value.munchausen import Munchausen
from jaxrl.objectives.value.naf import NAF
from jaxrl.objectives.value.q_learning import QLearning
from jaxrl.objectives.value.q_regression import QRegression
from jaxrl.objectives.value.quantile_q import QuantileQLearning
from jaxrl.objectives.value.quantile_td import QuantileTD
from jaxrl.objectives.value.soft_td import SoftTD
from jaxrl.objectives.value.soft_value_td import SoftValueTD
from jaxrl.objectives.value.value_loss import ValueLoss
from jaxrl.objectives.value.value_td import ValueTD
from jaxrl.recipes.recipe import recipe
from jaxrl.runs.trackers.tracker import Tracker
from jaxrl.settings.keywords import setting
from jaxrl.sweeps.results import Runs
from jaxrl.sweeps.sweep import sweep
from jaxrl.training.run import Run, load
from jaxrl.training.train import train
from jaxrl.views.hindsight import Hindsight

"""Makes any agent curious."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from jaxrl.core import Agent, Float, Network, Objective, Spaces, State, TrainState, Transition, Tree
from jaxrl.learners.compose import Chain, Rewrite
from jaxrl.learners.curious import Curious
from jaxrl.learners.minimize import Minimize
from jaxrl.learners.replay import Replay
from jaxrl.networks.curiosity import forward_model, icm_encoder, inverse_model
from jaxrl.networks.images import has_images
from jaxrl.objectives.auxiliary.icm import ICM
from jaxrl.objectives.auxiliary.rnd import RND
from jaxrl.wiring.normalize import normalizer_of

_BATCH_SIZE, _MEMORY = 64, 8192


def _icm(spaces: Spaces, obs: Tree, width: int, precision: str) -> tuple[Objective, list[tuple]]:
    encoder = Network("icm_encoder", icm_encoder(spaces, width), precision=precision)
    inverse = Network("icm_inverse", inverse_model(spaces, width), precision=precision)
    forward = Network("icm_forward", forward_model(spaces, width), precision=precision)
    code = jnp.zeros(jax.eval_shape(lambda: encoder(encoder.init(jax.random.key(0), obs), obs)).shape)
    examples = [(encoder, obs), (inverse, code, code), (forward, code, spaces.zero_action(2))]
    return ICM(encoder, inverse, forward, detach=True), examples


def _rnd(spaces: Spaces, obs: Tree, width: int, precision: str) -> tuple[Objective, list[tuple]]:
    predictor = Network("rnd_predictor", icm_encoder(spaces, width), precision=precision)
    target = Network("rnd_target", icm_encoder(spaces, width), precision=precision)
    return RND(predictor, target), [(predictor, obs), (target, obs)]


MODELS = {"icm": _icm, "rnd": _rnd}


def curious(
    agent: Agent,
    *,
    model: str = "icm",
    weight: Float = 2e-3,
    width: int = 256,
    optimizer: optax.GradientTransformation | None = None,
    precision: str = "float32",
) -> Agent:
    """`agent`, paid a bonus on each fresh step, before reward scaling, n-step sums and replay can see it.

    The model learns from a short replay of its own, so it gets whole batches of single steps from any agent. Add it
    last: if the agent is normalized by then, the model reads normalized observations.

    Args:
        agent: Any agent that acts in an environment.
        model: "icm" pays for steps whose effect is hard to predict, and "rnd" for observations that are rare.
        weight: The mean bonus per step, in the task's reward units.
        width: Of the model's hidden layers.
        optimizer: The model's; by default Adam at 1e-3.
        precision: As for `Network`.
    """
    spaces, normalizer = agent.spaces, normalizer_of(agent)

    def normalized(state: State, obs: Tree) -> Tree:
        return normalizer.obs(state, obs) if normalizer else obs

    def bare(_: TrainState, batch: Transition) -> Transition:
        return batch.replace(extras={"mask": batch.mask})

    def view(train_state: TrainState, batch: Transition) -> Transition:
        # The environment saw the clipped action, and nothing in its response tells how far out the stored one was.
        clip = (lambda x: jnp.clip(x, -1, 1) if x.dtype.kind == "f" else x) if spaces.bounded else (lambda x: x)
        obs, next_obs = (normalized(train_state.state, x) for x in (batch.obs, batch.next_obs))
        return batch.replace(obs=obs, action=jax.tree.map(clip, batch.action), next_obs=next_obs)

    surprise, examples = MODELS[model](spaces, normalized({}, spaces.zero_obs(2)), width, precision)
    fit = Replay(
        Rewrite(view, Minimize(surprise, optimizer or optax.adam(1e-3))),
        capacity=max(_MEMORY, 2 * agent.horizon * agent.rows),
        batch_size=_BATCH_SIZE,
        updates=max(agent.rollout_steps // _BATCH_SIZE, 1),
        share_frames=has_images(spaces),
        name="curiosity_replay",
    )
    return dataclasses.replace(
        agent,
        networks=[*agent.networks, *examples],
        learner=Chain(Curious(surprise, agent.learner, weight=weight, view=view), Rewrite(bare, fit)),
    )


def curious_in_replay(
    agent: Agent, *, model: str, weight: Float, width: int, optimizer: optax.GradientTransformation, precision: str
) -> Agent:
    """A bare `agent`, paid a bonus on each batch that it learns from, which then trains the model too.

    A stored bonus would go on paying for what was new long ago, and would set the scale of sparse rewards. This one
    is added after scaling, and once for a window of several steps.
    """
    surprise, examples = MODELS[model](agent.spaces, agent.spaces.zero_obs(2), width, precision)
    learner = Chain(Curious(surprise, agent.learner, weight=weight), Minimize(surprise, optimizer))
    return dataclasses.replace(agent, networks=[*agent.networks, *examples], learner=learner)
